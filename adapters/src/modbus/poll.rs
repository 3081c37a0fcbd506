//! Polls each unit for as long as the task lives.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use futures_util::future::join_all;
use tokio::sync::Notify;
use tokio_modbus::ExceptionCode;
use unstrand_model::message::{Fault, Sample};
use unstrand_model::signal::SignalId;
use unstrand_model::site::Site;

use super::blocks::{self, Block};
use super::gateway::{Gateway, Gateways, Probe};
use super::link::{Link, is_out_of_reach};
use super::{Config, RegisterPoint, Unit, hints, write};
use crate::backoff::Backoff;
use crate::fleet::Fleet;
use crate::inbox::SampleSender;
use crate::latest_queue;

pub(crate) fn run(
    Config(units): Config,
    gateways: &mut Gateways,
    site: Arc<Site>,
    sender: SampleSender,
) -> impl Future<Output = ()> + use<> {
    let shared: Vec<_> =
        units.iter().map(|unit| gateways.entry(unit.address.clone()).or_default().clone()).collect();
    async move {
        let fleet = Fleet::new(sender, units.len());
        let each = units.iter().zip(shared).enumerate();
        join_all(each.map(|(index, (unit, gateway))| poll(unit, index, gateway, &site, &fleet))).await;
    }
}

async fn poll(unit: &Unit, index: usize, gateway: Arc<Gateway>, site: &Site, fleet: &Fleet) {
    let (sender, blocks) = (&fleet.sender, blocks::plan(unit).into());
    let mut poller =
        Poller { unit, site, sender, link: Link::new(unit, &gateway), blocks, hints: HashMap::new() };
    let written = Notify::new();
    let read = async {
        let (mut backoff, mut probe) = (Backoff::default(), None::<Probe>);
        loop {
            let next = sender.clock.now() + unit.polling.every;
            let Round { any_reply, failure } = poller.poll().await;
            probe.take().filter(|_| !any_reply).into_iter().for_each(Probe::fail);
            fleet.report(index, failure.map_or(Ok(()), Err));
            if any_reply {
                backoff.reset();
                tokio::select! {
                    () = sender.clock.sleep_until(next) => {}
                    () = written.notified() => {}
                }
            } else {
                backoff.wait().await;
                probe = poller.link.turn().await;
            }
        }
    };
    // Writes run separately from reads, since a command would expire while reads queue for a busy gateway.
    // The next poll reads the value back.
    let write = async {
        let mut link = Link::new(unit, &gateway).behind(sender.fence());
        let queue =
            sender.queue.as_ref().filter(|_| unit.points.iter().any(|each| each.point.route.is_some()));
        loop {
            write::write(latest_queue::next(queue, |point| unit.has(point)).await, unit, &mut link, sender)
                .await;
            written.notify_one();
        }
    };
    tokio::join!(read, write);
}

struct Poller<'a> {
    unit: &'a Unit,
    site: &'a Site,
    sender: &'a SampleSender,
    link: Link<'a>,
    /// The blocks rotate through this queue, so that a block that always fails does not starve the others.
    blocks: VecDeque<Block>,
    /// Hints are looked up only when a point becomes implausible, since that takes extra requests.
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
            let reply = self.link.read(block.table, block.start, block.count).await;
            match reply {
                Ok(Ok(words)) => self.send_values(&block, &words).await,
                Err(why) => round.failure = Some(why),
                Ok(Err(code)) if is_out_of_reach(&code) => {
                    self.blocks.iter().chain([&block]).for_each(|block| self.send_refusal(block, code));
                    let Unit { address, unit_id, .. } = self.unit;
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
            time: self.sender.clock.now(),
            value,
            fresh_for: self.unit.polling.stale_after,
        }
    }

    fn send_refusal(&self, block: &Block, code: ExceptionCode) {
        let advice = if code == ExceptionCode::IllegalDataAddress {
            "; addresses count from 0, and holding differs from input"
        } else {
            ""
        };
        let note = write::describe(code) + advice;
        self.sender.send(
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
        // Timestamp the samples before searching for hints, which takes time.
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
        self.sender.send(samples.into_iter().zip(notes));
    }
}
