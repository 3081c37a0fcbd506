//! Tracks the health of a source with one or more devices. The source is up while all its devices are up.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use unstrand_model::time::Span;

use crate::backoff::Backoff;
use crate::inbox::SampleSender;

pub(crate) struct Fleet {
    pub sender: SampleSender,
    health: Mutex<Health>,
}

struct Health {
    has_reported: Vec<bool>,
    unreported: usize,
    down: BTreeMap<usize, String>,
}

impl Fleet {
    pub fn new(sender: SampleSender, devices: usize) -> Self {
        let health =
            Health { has_reported: vec![false; devices], unreported: devices, down: BTreeMap::new() };
        Self { sender, health: Mutex::new(health) }
    }

    /// Polls one device for ever, with backoff after a failure.
    pub async fn poll<Read>(&self, device: usize, every: Span, read: impl Fn() -> Read)
    where
        Read: Future<Output = Result<(), String>>,
    {
        let (mut backoff, first) = (Backoff::default(), self.sender.clock.now());
        loop {
            // A late poll does not move the later ones, or devices that began apart would come to be polled at once.
            let next = first + every * ((self.sender.clock.now() - first).0 / every.0.max(1) + 1);
            let outcome = read().await;
            let is_up = outcome.is_ok();
            self.report(device, outcome);
            if is_up {
                backoff.reset();
                self.sender.clock.sleep_until(next).await;
            } else {
                backoff.wait().await;
            }
        }
    }

    pub fn report(&self, device: usize, outcome: Result<(), String>) {
        let health = &mut *self.health.lock().unwrap_or_else(PoisonError::into_inner);
        health.unreported -= usize::from(!std::mem::replace(&mut health.has_reported[device], true));
        match outcome {
            Ok(()) => health.down.remove(&device),
            Err(why) => health.down.insert(device, why),
        };
        match (health.down.values().next(), health.has_reported.len()) {
            _ if health.unreported > 0 => {}
            (None, _) => self.sender.up(),
            (Some(why), 1) => self.sender.down(why.clone()),
            (Some(why), all) => self.sender.down(format!(
                "no reading from {} of its {all} devices. The first: {why}",
                health.down.len()
            )),
        }
    }
}
