//! Polls one device for as long as the task lives.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use tokio_modbus::ExceptionCode;
use unstrand_controller::input::{Fault, Sample};
use unstrand_controller::signal::SignalId;
use unstrand_controller::site::Site;

use super::blocks::{self, Block};
use super::link::Link;
use super::{Config, RegisterPoint, hints, write};
use crate::backoff::Backoff;
use crate::inbox::Outlet;
use crate::outbox;

pub(crate) async fn run(config: Config, site: Arc<Site>, outlet: Outlet) {
    let blocks = blocks::plan(&config).into();
    let mut poller = Poller {
        config: &config,
        site: &site,
        outlet: &outlet,
        link: Link::new(&config),
        blocks,
        hints: HashMap::new(),
    };
    let mut backoff = Backoff::default();
    loop {
        let next = outlet.clock.now() + config.polling.every;
        let received = poller.poll().await;
        match received.failure {
            None => outlet.up(),
            Some(why) => outlet.down(why),
        }
        let rest = async {
            if received.any_reply {
                backoff.reset();
                outlet.clock.sleep_until(next).await;
            } else {
                backoff.wait().await;
            }
        };
        // Reads and writes share one connection, as many gateways take only one. The next poll reads the write back.
        tokio::select! {
            () = rest => {}
            command = outbox::next(outlet.mailbox.as_ref(), |_| true) => write::write(command, &config, &mut poller.link, &outlet).await,
        }
    }
}

struct Poller<'a> {
    config: &'a Config,
    site: &'a Site,
    outlet: &'a Outlet,
    link: Link<'a>,
    /// Taken from the front and put at the back, so that one which always fails starves no other.
    blocks: VecDeque<Block>,
    /// Looked for once each time that a point turns absurd, since that takes extra requests.
    hints: HashMap<SignalId, String>,
}

#[derive(Default)]
struct Round {
    any_reply: bool,
    failure: Option<String>,
}

impl Poller<'_> {
    async fn poll(&mut self) -> Round {
        let mut round = Round::default();
        let mut remaining = self.blocks.len();
        while let Some(block) = self.blocks.pop_front_if(|_| remaining > 0) {
            while let Some(command) =
                self.outlet.mailbox.as_ref().and_then(|mailbox| mailbox.try_take(|_| true))
            {
                write::write(command, self.config, &mut self.link, self.outlet).await;
            }
            let was_idle_connection = self.link.is_connected() && !round.any_reply;
            let reply = self.link.read(block.table, block.start, block.count).await;
            match reply {
                Ok(Ok(words)) => self.send_values(&block, &words).await,
                // Some gateways close a connection that has been idle, which is no failure of the device.
                Err(_) if was_idle_connection => {
                    self.blocks.push_front(block);
                    continue;
                }
                Err(why) => round.failure = Some(why),
                Ok(Err(
                    code @ (ExceptionCode::GatewayPathUnavailable | ExceptionCode::GatewayTargetDevice),
                )) => {
                    self.blocks.iter().chain([&block]).for_each(|block| self.send_refusal(block, code));
                    let Config { address, unit_id, .. } = self.config;
                    round.failure = Some(format!(
                        "the gateway at {address} cannot reach unit {unit_id}; check `unit_id` and the wiring"
                    ));
                }
                Ok(Err(code)) => {
                    let is_about_addresses =
                        matches!(code, ExceptionCode::IllegalDataAddress | ExceptionCode::IllegalDataValue);
                    if let Some(halves) = block.halves().filter(|_| is_about_addresses) {
                        halves.into_iter().rev().for_each(|half| self.blocks.push_front(half));
                        remaining += 1;
                        continue;
                    }
                    self.send_refusal(&block, code);
                }
            }
            self.blocks.push_back(block);
            remaining -= 1;
            if round.failure.is_some() {
                break;
            }
            round.any_reply = true;
        }
        round
    }

    fn sample(&self, register: &RegisterPoint, value: Result<f64, Fault>) -> Sample {
        Sample {
            signal: register.point.signal,
            time: self.outlet.clock.now(),
            value,
            fresh_for: self.config.polling.stale_after,
        }
    }

    fn send_refusal(&self, block: &Block, code: ExceptionCode) {
        let advice = if code == ExceptionCode::IllegalDataAddress {
            "; addresses count from 0, and holding differs from input"
        } else {
            ""
        };
        let note = write::describe(code) + advice;
        self.outlet.send(
            block
                .points
                .iter()
                .map(|register| (self.sample(register, Err(Fault::Refused)), Some(note.clone()))),
        );
    }

    async fn send_values(&mut self, block: &Block, words: &[u16]) {
        let own_words = |register: &RegisterPoint| {
            &words[usize::from(register.address - block.start)..]
                [..register.encoding.r#type.registers().into()]
        };
        let read = |register: &RegisterPoint| {
            register.encoding.decode(own_words(register)).map(|raw| register.point.value(raw))
        };
        // Stamped before any search for hints, which takes time.
        let samples: Vec<_> =
            block.points.iter().map(|register| self.sample(register, read(register))).collect();

        let mut notes = Vec::new();
        for (register, sample) in block.points.iter().zip(&samples) {
            let is_absurd = sample.value.map_or_else(
                |fault| fault == Fault::Absurd,
                |value| !self.site.plausible(sample.signal).contains(&value),
            );
            if !is_absurd {
                self.hints.remove(&sample.signal);
            } else if !self.hints.contains_key(&sample.signal) {
                let hint = hints::for_absurd(register, own_words(register), self.site, &mut self.link).await;
                self.hints.insert(sample.signal, hint);
            }
            notes.push(self.hints.get(&sample.signal).map(|hint| {
                let registers: Vec<_> =
                    own_words(register).iter().map(|word| format!("{word:04X}")).collect();
                format!("registers {} give an impossible value{hint}", registers.join(" "))
            }));
        }
        self.outlet.send(samples.into_iter().zip(notes));
    }
}
