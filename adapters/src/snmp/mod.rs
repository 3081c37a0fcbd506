//! SNMP v1, v2c and v3, for reading.

mod client;
mod login;
mod poll;
mod profile;
mod survey;
#[cfg(test)]
mod tests;
mod variable;

use std::path::Path;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use unstrand_model::entity::{Entity, EntityKind};
use unstrand_model::problem::{KeyPath, Problem};
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::site::Site;
use unstrand_model::time::Span;
use unstrand_model::yaml::Scalar;

pub use self::login::{Login, LoginKeys};
use self::profile::Profile;
pub use self::survey::{Survey, survey};
use self::variable::{Variable, VariableFile};
use crate::access::Secret;
use crate::address::Address;
use crate::inbox::SampleSender;
use crate::point::{self, Point, Points};
use crate::polling::Polling;
use crate::source::{SharedConnections, Source, Task};
use crate::template;

const DEFAULT_PORT: u16 = 161;
const DEFAULT_TIMEOUT: Span = Span::seconds(2);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct File {
    address: String,
    version: Option<Scalar>,
    community: Option<Secret>,
    username: Option<Scalar>,
    auth: Option<Scalar>,
    password: Option<Secret>,
    privacy: Option<Scalar>,
    privacy_password: Option<Secret>,
    context: Option<Scalar>,
    every: Option<Span>,
    stale_after: Option<Span>,
    timeout: Option<Span>,
    profile: Option<Scalar>,
    entity: Option<Scalar>,
    unit_id: Option<u8>,
    #[serde(default)]
    #[schemars(schema_with = "unstrand_model::schema::points::<VariableFile>")]
    points: Points,
}

#[derive(Clone)]
pub(crate) struct Config {
    login: Arc<Login>,
    polling: Polling,
    timeout: Span,
    devices: Vec<Device>,
}

/// One SNMP agent, which may speak for several linked units.
#[derive(Clone)]
struct Device {
    address: Address,
    points: Vec<MappedPoint>,
}

/// The variables that may hold one signal. The first that the device has is used.
#[derive(Clone)]
struct MappedPoint {
    signal: SignalId,
    variables: Vec<Variable>,
    is_optional: bool,
}

impl File {
    pub fn resolve(self, site: &Site, site_path: &Path, at: &KeyPath) -> Result<Config, Vec<Problem>> {
        let mut devices = match (&self.profile, &self.entity) {
            (Some(Scalar(profile)), Some(Scalar(entity))) => {
                let profile = Profile::open(profile, site.signals.own(), site_path)
                    .map_err(|why| at.key("profile").problem(format!("profile: {why}")))?;
                self.profiled(&profile, entity, site, at)?
            }
            (None, None) if self.address.contains('{') || self.unit_id.is_some() => {
                let message = "`unit_id`, and {id} or {n} in the address, need a `profile` and its `entity`";
                return Err(at.problem(message).into());
            }
            (None, None) => {
                vec![Device { address: Address::parse(&self.address, DEFAULT_PORT, at)?, points: Vec::new() }]
            }
            _ => {
                let message = "a `profile` and the `entity` that it measures go together; add the other";
                return Err(at.problem(message).into());
            }
        };
        if self.profile.is_none() || !self.points.is_empty() {
            let listed = |signal, written: VariableFile, at: &KeyPath| {
                let variables = vec![Variable::new(signal, &written, None, at)?];
                Ok(MappedPoint { signal, variables, is_optional: false })
            };
            for point in point::resolve_all(self.points, site, at, listed)? {
                let measures = |device: &Device| {
                    device.points.iter().any(|its| its.signal.entity == point.signal.entity)
                };
                let Some(home) = devices.iter().position(measures).or((devices.len() == 1).then_some(0))
                else {
                    let name = site.signal_name(point.signal);
                    let message = format!(
                        "`{name}` could be on any of this source's devices; give it a source with its own `address`"
                    );
                    return Err(at.key("points").problem(message).into());
                };
                devices[home].points.retain(|its| its.signal != point.signal);
                devices[home].points.push(point);
            }
        }
        let Self { version, community, username, auth, password, privacy, privacy_password, context, .. } =
            self;
        let keys =
            LoginKeys { version, community, username, auth, password, privacy, privacy_password, context };
        Ok(Config {
            login: Arc::new(Login::new(keys, site_path, at)?),
            polling: Polling::new(self.every.unwrap_or(Span::seconds(5)), self.stale_after, at)?,
            timeout: self.timeout.unwrap_or(DEFAULT_TIMEOUT),
            devices,
        })
    }

    /// The entities have separate addresses. Those that share one are consecutive linked units.
    fn profiled(
        &self,
        profile: &Profile,
        name: &str,
        site: &Site,
        at: &KeyPath,
    ) -> Result<Vec<Device>, Problem> {
        let refuse = |why: String| at.key("entity").problem(why);
        let mut by_address = indexmap::IndexMap::<Address, Vec<Entity>>::new();
        for entity in template::entities(site, name, &EntityKind::ALL).map_err(refuse)? {
            let address = template::fill(&self.address, site.name_of(entity));
            by_address.entry(Address::parse(&address, DEFAULT_PORT, at)?).or_default().push(entity);
        }
        let first_unit = u32::from(self.unit_id.unwrap_or(1));
        if first_unit == 0 {
            return Err(at.key("unit_id").problem("unit_id: linked units count from 1"));
        }
        let device = |(address, entities): (Address, Vec<Entity>)| {
            let mut points = Vec::new();
            for (unit, entity) in (first_unit..).zip(entities) {
                points.extend(profile.points_of(entity, unit).map_err(refuse)?);
            }
            Ok(Device { address, points })
        };
        by_address.into_iter().map(device).collect()
    }
}

impl MappedPoint {
    /// A profile is for a family of devices, of which some have only one phase. All should give their power.
    fn of_profile(signal: SignalId, variables: Vec<Variable>) -> Self {
        Self { signal, variables, is_optional: signal.signal != Signal::Power }
    }
}

impl Source for Config {
    fn points(&self, _: &Site) -> Vec<Point> {
        let point = |its: &MappedPoint| match its.is_optional {
            true => Point::optional(its.signal),
            false => Point::plain(its.signal),
        };
        self.devices.iter().flat_map(|device| &device.points).map(point).collect()
    }

    fn write_addresses(&self, _: &Site) -> Vec<(SignalId, String)> {
        Vec::new()
    }

    fn start(&self, _: Arc<Site>, sender: SampleSender, connections: &mut SharedConnections) -> Task {
        Box::pin(poll::run(self.clone(), connections.get::<client::Sockets>().clone(), sender))
    }

    fn stale_after(&self, _: SignalId) -> Option<Span> {
        Some(self.polling.stale_after)
    }

    fn warnings(&self) -> Vec<String> {
        Vec::from_iter(self.login.auth().err())
    }
}
