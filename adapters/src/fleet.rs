//! A source of one device or many, which is up while all of them are.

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
    is_heard: Vec<bool>,
    unheard: usize,
    down: BTreeMap<usize, String>,
}

impl Fleet {
    pub fn new(sender: SampleSender, devices: usize) -> Self {
        let health = Health { is_heard: vec![false; devices], unheard: devices, down: BTreeMap::new() };
        Self { sender, health: Mutex::new(health) }
    }

    /// Reads one device for ever.
    pub async fn poll<Read>(&self, device: usize, every: Span, read: impl Fn() -> Read)
    where
        Read: Future<Output = Result<(), String>>,
    {
        let mut backoff = Backoff::default();
        loop {
            let next = self.sender.clock.now() + every;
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
        health.unheard -= usize::from(!std::mem::replace(&mut health.is_heard[device], true));
        match outcome {
            Ok(()) => health.down.remove(&device),
            Err(why) => health.down.insert(device, why),
        };
        match (health.down.values().next(), health.is_heard.len()) {
            _ if health.unheard > 0 => {}
            (None, _) => self.sender.up(),
            (Some(why), 1) => self.sender.down(why.clone()),
            (Some(why), all) => self
                .sender
                .down(format!("{} of its {all} devices, of which the first: {why}", health.down.len())),
        }
    }
}
