//! Both ends of the link between the controller and the agents on GPU nodes, over MQTT.

mod caps;
mod replay;
mod node;
mod report;
mod signing;
mod source;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use unstrand_model::problem::{KeyPath, Problem};
use unstrand_model::yaml::Scalar;

pub use self::caps::CapSettings;
pub use self::node::NodeAgent;
pub use self::signing::{node_key, site_key};
pub(crate) use self::source::File;
use crate::mqtt::exact_topic;

pub const DEFAULT_PREFIX: &str = "unstrand";
const MAX_MESSAGE_BYTES: usize = 1024 * 1024;
/// The characters that are percent-encoded because they have a meaning in an MQTT topic.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'/').add(b'+').add(b'#').add(b'%').add(b' ');

pub(crate) fn resolve_prefix(written: Option<Scalar>, at: &KeyPath) -> Result<String, Problem> {
    written.map_or(Ok(DEFAULT_PREFIX.into()), |prefix| exact_topic(prefix, "prefix", at))
}

pub(crate) fn topic(prefix: &str, node: &str, leaf: &str) -> String {
    format!("{prefix}/{}/{leaf}", utf8_percent_encode(node, ESCAPED))
}
