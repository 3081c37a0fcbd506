//! BACnet/IP, for reading and for cooling setpoints.

mod link;
mod object;
mod poll;
mod properties;
mod survey;
#[cfg(test)]
mod tests;
mod values;

use std::net::SocketAddrV4;
use std::path::Path;
use std::sync::Arc;

use bacnet_encoding::npdu::NpduAddress;
use schemars::JsonSchema;
use serde::Deserialize;
use unstrand_model::problem::{KeyPath, Problem};
use unstrand_model::signal::SignalId;
use unstrand_model::site::Site;
use unstrand_model::time::Span;
use unstrand_model::yaml::Scalar;

use self::link::Target;
use self::object::{Object, ObjectFile};
pub use self::survey::{FoundObject, Survey, survey};
use crate::address::Address;
use crate::inbox::SampleSender;
use crate::point::{self, Point, Points};
use crate::polling::Polling;
use crate::source::{SharedConnections, Source, Task};

const DEFAULT_PORT: u16 = 47808;
const DEFAULT_TIMEOUT: Span = Span::seconds(2);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct File {
    address: String,
    network: Option<u16>,
    mac: Option<Scalar>,
    every: Option<Span>,
    stale_after: Option<Span>,
    timeout: Option<Span>,
    #[serde(default)]
    #[schemars(schema_with = "unstrand_model::schema::points::<ObjectFile>")]
    points: Points,
}

#[derive(Clone)]
pub(crate) struct Config {
    target: Target,
    polling: Polling,
    objects: Vec<Object>,
}

impl File {
    pub fn resolve(self, site: &Site, _: &Path, at: &KeyPath) -> Result<Config, Vec<Problem>> {
        let mac = self.mac.as_ref().map(|Scalar(text)| text.as_str());
        let target = target(&self.address, self.network, mac, at)?;
        Ok(Config {
            target: Target { timeout: self.timeout.unwrap_or(DEFAULT_TIMEOUT), ..target },
            polling: Polling::new(self.every.unwrap_or(Span::seconds(1)), self.stale_after, at)?,
            objects: point::resolve_all(self.points, site, at, Object::new)?,
        })
    }
}

fn target(address: &str, network: Option<u16>, mac: Option<&str>, at: &KeyPath) -> Result<Target, Problem> {
    let behind_router = match (network, mac) {
        (None, None) => None,
        (Some(network @ 1..=0xFFFE), Some(mac)) => {
            let advice = "mac: write an MS/TP station from 0 to 254, an IP address with its port, or bytes such as 00:1a:2b";
            let bytes = mac_address(mac).ok_or_else(|| at.key("mac").problem(advice))?;
            Some(NpduAddress { network, mac_address: bytes.into() })
        }
        (Some(_), Some(_)) => return Err(at.key("network").problem("network: must lie between 1 and 65534")),
        _ => return Err(at.problem("a device behind a router needs both its `network` and its `mac`")),
    };
    Ok(Target {
        address: Address::parse(address, DEFAULT_PORT, at)?,
        behind_router,
        timeout: DEFAULT_TIMEOUT,
    })
}

/// It never gives an address that means all devices.
fn mac_address(text: &str) -> Option<Vec<u8>> {
    let bytes = match (text.parse::<u8>(), text.parse::<SocketAddrV4>()) {
        (Ok(station), _) => vec![station],
        (_, Ok(socket)) => [&socket.ip().octets()[..], &socket.port().to_be_bytes()].concat(),
        _ if text.contains(':') => hex::decode(text.replace(':', "")).ok()?,
        _ => return None,
    };
    ((1..=18).contains(&bytes.len()) && bytes.iter().any(|&byte| byte != 0xFF)).then_some(bytes)
}

impl Config {
    fn addresses(&self, is_written: bool) -> Vec<(SignalId, String)> {
        let chosen = self.objects.iter().filter(|object| object.priority.is_some() == is_written);
        chosen
            .map(|object| (object.point.signal, format!("{} of {}", object::name(object.id), self.target)))
            .collect()
    }
}

impl Source for Config {
    fn points(&self, _: &Site) -> Vec<Point> {
        self.objects.iter().map(|object| object.point).collect()
    }

    fn write_addresses(&self, _: &Site) -> Vec<(SignalId, String)> {
        self.addresses(true)
    }

    fn read_addresses(&self) -> Vec<(SignalId, String)> {
        self.addresses(false)
    }

    fn start(&self, _: Arc<Site>, sender: SampleSender, _: &mut SharedConnections) -> Task {
        Box::pin(poll::run(self.clone(), sender))
    }

    fn stale_after(&self, _: SignalId) -> Option<Span> {
        Some(self.polling.stale_after)
    }
}
