//! The clock that the adapters and the daemon use.

use std::time::Instant;

use tokio::sync::watch;
use unstrand_model::time::{Span, Time};

#[derive(Clone, Debug)]
pub enum Clock {
    /// The wall-clock time at startup plus the monotonic time since, so a system clock step ages no reading.
    Steady { date: Time, started: Instant },
    /// A simulated plant's time, which moves only when its [`ClockSetter`] is moved.
    Driven(watch::Receiver<Time>),
}

pub struct ClockSetter(watch::Sender<Time>);

impl ClockSetter {
    pub fn set(&self, now: Time) {
        self.0.send_replace(now);
    }
}

impl Clock {
    pub fn steady() -> Self {
        Self::Steady { date: jiff::Timestamp::now().into(), started: Instant::now() }
    }

    pub fn driven(start: Time) -> (Self, ClockSetter) {
        let (hand, receiver) = watch::channel(start);
        (Self::Driven(receiver), ClockSetter(hand))
    }

    pub fn now(&self) -> Time {
        match self {
            Self::Steady { date, started } => *date + Span(started.elapsed().as_millis() as i64),
            Self::Driven(receiver) => *receiver.borrow(),
        }
    }

    /// The wall-clock time, as devices use it. Unlike `now`, it follows a step of the system clock.
    pub fn date(&self) -> Time {
        match self {
            Self::Steady { .. } => jiff::Timestamp::now().into(),
            Self::Driven(_) => self.now(),
        }
    }

    pub async fn sleep_until(&self, time: Time) {
        match self {
            Self::Steady { .. } => tokio::time::sleep((time - self.now()).into()).await,
            Self::Driven(receiver) => {
                if receiver.clone().wait_for(|&now| now >= time).await.is_err() {
                    std::future::pending().await
                }
            }
        }
    }
}
