//! Finds the built-in profile that suits a device, by trying each.

use std::path::Path;

use async_snmp::{Oid, oid};
use unstrand_model::entity::FeedId;
use unstrand_model::problem::KeyPath;
use unstrand_model::signal::Signal;
use unstrand_model::time::Time;

use super::client::{Agent, Client, Sockets};
use super::poll::Reader;
use super::profile::{BUILT_IN, Profile};
use super::{DEFAULT_PORT, DEFAULT_TIMEOUT, Login};
use crate::address::Address;

/// No maker links more units than this.
const MAX_LINKED_UNITS: u32 = 32;

type Readings = Vec<(Signal, f64)>;

pub struct Survey {
    /// What the device calls itself, and what it says that it is.
    pub name: Option<String>,
    pub description: Option<String>,
    /// The profile that gives the most, with the readings of each linked unit.
    pub profile: Option<(&'static str, Vec<Readings>)>,
}

pub async fn survey(address: &str, login: &Login) -> Result<Survey, String> {
    let address = Address::parse(address, DEFAULT_PORT, &KeyPath::default()).map_err(|its| its.message)?;
    let client = Client::new(&address, login, DEFAULT_TIMEOUT, &Sockets::default()).await?;
    let texts = [oid!(1, 3, 6, 1, 2, 1, 1, 5, 0), oid!(1, 3, 6, 1, 2, 1, 1, 1, 0)];
    let values = client.get(&texts).await?;
    let text = |oid: Oid| Some(values.get(&oid)?.as_str()?.trim().to_owned()).filter(|text| !text.is_empty());
    let [name, description] = texts.map(text);

    let worth =
        |units: &[Readings]| (units[0].iter().any(|&(signal, _)| signal == Signal::Power), units[0].len());
    let mut best: Option<(&str, Vec<Readings>)> = None;
    for &(name, _) in BUILT_IN {
        let units = read_units(&Profile::open(name, &[], Path::new(""))?, &client).await?;
        if !units.is_empty() && best.as_ref().is_none_or(|(_, best)| worth(&units) > worth(best)) {
            best = Some((name, units));
        }
    }
    Ok(Survey { name, description, profile: best })
}

async fn read_units(profile: &Profile, agent: &impl Agent) -> Result<Vec<Readings>, String> {
    let mut units = Vec::new();
    for unit in 1..=MAX_LINKED_UNITS {
        let Ok(points) = profile.points_of(FeedId::new(0).into(), unit) else { break };
        let readings = Reader::new(&points).read(agent, Time(0)).await?.into_iter();
        let readings: Readings = readings.filter_map(|(id, value)| Some((id.signal, value.ok()?))).collect();
        if readings.is_empty() {
            break;
        }
        units.push(readings);
    }
    Ok(units)
}
