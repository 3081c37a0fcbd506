//! Exponential backoff, so that a dead device is not flooded with retries.

use std::time::Duration;

const MIN_WAIT: Duration = Duration::from_millis(100);
const MAX_WAIT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Backoff {
    last: Duration,
}

impl Backoff {
    pub fn reset(&mut self) {
        self.last = Duration::ZERO;
    }

    pub async fn wait(&mut self) {
        self.last = (self.last * 2).clamp(MIN_WAIT, MAX_WAIT);
        tokio::time::sleep(self.last).await;
    }
}
