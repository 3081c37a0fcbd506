//! Polls each device for as long as the task lives.

use std::sync::Arc;

use async_snmp::Oid;
use tokio::task::JoinSet;
use unstrand_model::message::Fault;
use unstrand_model::signal::SignalId;
use unstrand_model::time::{Span, Time};

use super::client::{Agent, Client, Sockets};
use super::variable::Variable;
use super::{Config, MappedPoint};
use crate::backoff::Backoff;
use crate::fleet::Fleet;
use crate::inbox::{Reading, SampleSender};

/// How often the tables are searched for new rows.
const SEARCH_INTERVAL: Span = Span::minutes(10);
/// The same, while a value that should be there is not.
const RETRY_INTERVAL: Span = Span::seconds(30);

pub(super) async fn run(config: Config, sockets: Sockets, sender: SampleSender) {
    let (fleet, config) = (Arc::new(Fleet::new(sender, config.devices.len())), Arc::new(config));
    let mut tasks = JoinSet::new();
    for index in 0..config.devices.len() {
        let (config, sockets, fleet) = (config.clone(), sockets.clone(), fleet.clone());
        tasks.spawn(async move {
            sockets.wait_to_start().await;
            let (mut reader, mut backoff) = (Reader::new(&config.devices[index].points), Backoff::default());
            loop {
                let Err(why) = poll(&config, index, &mut reader, &sockets, &fleet, &mut backoff).await;
                fleet.report(index, Err(why));
                backoff.wait().await;
            }
        });
    }
    tasks.join_all().await;
}

/// Polls until a request fails.
async fn poll(
    config: &Config,
    index: usize,
    reader: &mut Reader<'_>,
    sockets: &Sockets,
    fleet: &Fleet,
    backoff: &mut Backoff,
) -> Result<std::convert::Infallible, String> {
    let client = Client::new(&config.devices[index].address, &config.login, config.timeout, sockets).await?;
    let clock = &fleet.sender.clock;
    loop {
        let now = clock.now();
        fleet.sender.send_now(config.polling.stale_after, reader.read(&client, now).await?);
        let address = &config.devices[index].address;
        let has_none = || {
            format!(
                "{address} has none of the variables; check the `profile` or the OIDs, or try `unstrand discover`"
            )
        };
        fleet.report(index, if reader.oids.is_empty() { Err(has_none()) } else { Ok(()) });
        backoff.reset();
        clock.sleep_until(now + config.polling.every).await;
    }
}

/// Reads one device's points, and remembers in which rows it found them.
pub(super) struct Reader<'a> {
    points: Vec<PolledPoint<'a>>,
    oids: Vec<Oid>,
    searched: Time,
    is_incomplete: bool,
}

struct PolledPoint<'a> {
    point: &'a MappedPoint,
    /// The variable in use and its rows, once the device has shown one.
    found: Option<(&'a Variable, Vec<Oid>)>,
    has_had_value: bool,
}

impl<'a> Reader<'a> {
    pub fn new(points: &'a [MappedPoint]) -> Self {
        let points =
            points.iter().map(|point| PolledPoint { point, found: None, has_had_value: false }).collect();
        Self { points, oids: Vec::new(), searched: Time::LONG_AGO, is_incomplete: false }
    }

    /// An optional point is left out until it has had a value.
    pub async fn read(&mut self, agent: &impl Agent, now: Time) -> Result<Vec<(SignalId, Reading)>, String> {
        if now - self.searched >= if self.is_incomplete { RETRY_INTERVAL } else { SEARCH_INTERVAL } {
            self.search(agent).await?;
            self.searched = now;
        }
        let values = agent.get(&self.oids).await?;
        let mut readings = Vec::new();
        for PolledPoint { point, found, has_had_value } in &mut self.points {
            let reading = match found {
                Some((variable, rows)) => variable.read(rows, &values),
                None => point.variables[0].read(&[], &values),
            };
            *has_had_value |= reading.is_ok();
            if *has_had_value || !point.is_optional {
                readings.push((point.signal, reading));
            }
        }
        self.is_incomplete =
            readings.iter().any(|(_, reading)| matches!(reading, Err((Fault::Lost | Fault::Unsupported, _))));
        Ok(readings)
    }

    async fn search(&mut self, agent: &impl Agent) -> Result<(), String> {
        for PolledPoint { point, found, .. } in &mut self.points {
            if let Some((variable, known)) = found {
                // A row that has gone would make a sum too small, so it is still asked for.
                let rows = variable.find_rows(agent).await?;
                if rows.len() >= known.len() {
                    *known = rows;
                }
                continue;
            }
            for variable in &point.variables {
                let rows = variable.find_rows(agent).await?;
                if !rows.is_empty() {
                    *found = Some((variable, rows));
                    break;
                }
            }
        }
        let found = self.points.iter().filter_map(|point| point.found.as_ref());
        self.oids = found.flat_map(|(variable, rows)| variable.oids(rows)).collect();
        self.oids.sort();
        self.oids.dedup();
        Ok(())
    }
}
