//! Polls one device and carries out its commands, for as long as the task lives.

use std::sync::{Mutex, PoisonError};

use bacnet_types::primitives::PropertyValue;
use tokio::sync::Notify;
use unstrand_model::message::Command;
use unstrand_model::signal::SignalId;
use unstrand_model::time::{Span, Time};

use super::Config;
use super::link::Link;
use super::object::Object;
use super::properties::{self, Reader};
use crate::backoff::Backoff;
use crate::inbox::{Flaw, SampleSender};
use crate::latest_queue::{self, Fence};
use crate::point::Point;

/// How often the sensors' units are read again.
const UNITS_INTERVAL: Span = Span::minutes(1);

/// What the last poll learned of an object.
struct Known {
    /// The point, with the unit that applies.
    point: Result<Point, Flaw>,
    has_priority_array: bool,
}

struct Device<'a> {
    config: &'a Config,
    sender: &'a SampleSender,
    known: Vec<Mutex<Known>>,
}

pub(super) async fn run(config: Config, sender: SampleSender) {
    let unread = |object: &Object| Mutex::new(Known { point: Ok(object.point), has_priority_array: false });
    let device =
        Device { config: &config, sender: &sender, known: config.objects.iter().map(unread).collect() };
    let written = Notify::new();
    let read = async {
        let mut reader = Reader::new(Link::new(&config.target, Fence::default()));
        let (mut backoff, mut units_read) = (Backoff::default(), Time::LONG_AGO);
        loop {
            let now = sender.clock.now();
            let with_units = now - units_read >= UNITS_INTERVAL;
            if let Err(why) = device.poll(&mut reader, with_units).await {
                sender.down(why);
                units_read = Time::LONG_AGO;
                backoff.wait().await;
                continue;
            }
            sender.up();
            backoff.reset();
            units_read = if with_units { now } else { units_read };
            tokio::select! {
                () = sender.clock.sleep_until(now + config.polling.every) => {}
                () = written.notified() => {}
            }
        }
    };
    // Writes have a socket of their own, so that they do not wait for a long poll. The next poll reads the value back.
    let write = async {
        let mut link = Link::new(&config.target, sender.fence());
        loop {
            let (point, value) = match latest_queue::next(sender.queue.as_ref(), |_| true).await {
                Command::Set { point, value } => (point, Some(value)),
                Command::Relinquish { point } => (point, None),
                Command::Agent { .. } => continue,
            };
            match device.write(&mut link, point, value).await {
                Ok(true) => written.notify_one(),
                Ok(false) => {}
                Err(why) => sender.refuse(point, &why),
            }
        }
    };
    tokio::join!(read, write);
}

impl Device<'_> {
    /// Sends each batch's readings as they arrive, so that a slow device's first ones are not taken for new.
    async fn poll(&self, reader: &mut Reader<'_>, with_units: bool) -> Result<(), String> {
        let mut rest = self.config.objects.iter().zip(&self.known).peekable();
        while rest.peek().is_some() {
            let (mut objects, mut asked) = (Vec::new(), Vec::new());
            while let Some(next) = rest.next_if(|(object, _)| {
                asked.is_empty() || asked.len() + object.properties(with_units).count() <= reader.batch()
            }) {
                asked.extend(next.0.properties(with_units));
                objects.push(next);
            }
            let time = self.sender.clock.now();
            let (answers, mut readings) = (reader.read(&asked).await?, Vec::new());
            let mut answers = &answers[..];
            for (object, known) in objects {
                let own = answers.split_off(..object.properties(with_units).count());
                let Some([value, flags, more @ ..]) = own else { continue };
                let known = &mut *known.lock().unwrap_or_else(PoisonError::into_inner);
                if let [units, ..] = more {
                    known.point = object.with_unit(units);
                }
                if let ([_, array, default], Ok(point)) = (more, &known.point) {
                    let priorities = object.priorities(point, array, default, time);
                    known.has_priority_array = priorities.is_some();
                    priorities.into_iter().for_each(|its| self.sender.send_priorities(point.signal, its));
                }
                readings.push((object.point.signal, object.read(&known.point, value, flags)));
            }
            self.sender.send_now(self.config.polling.stale_after, readings);
        }
        Ok(())
    }

    /// Relinquishes if there is no value. Returns whether it was a setpoint that was written.
    async fn write(&self, link: &mut Link<'_>, signal: SignalId, value: Option<f64>) -> Result<bool, String> {
        let mut objects = self.config.objects.iter().zip(&self.known);
        let Some((object @ Object { priority: Some(priority), .. }, known)) =
            objects.find(|(object, _)| object.point.signal == signal)
        else {
            return Ok(false);
        };
        let value = match (value, &*known.lock().unwrap_or_else(PoisonError::into_inner)) {
            (None, _) => PropertyValue::Null,
            (_, Known { point: Err((_, why)), .. }) => return Err(why.clone()),
            (_, Known { has_priority_array: false, .. }) if object.is_setpoint() => {
                return Err("the object has no priority array, so a write could not be relinquished; make it commandable in the building system".into());
            }
            (Some(value), Known { point: Ok(point), .. }) => PropertyValue::Real(point.raw(value) as f32),
        };
        properties::write(link, object.id, &value, *priority).await.map(|()| object.is_setpoint())
    }
}
