//! Drafts a feed and a source for each SNMP device, with the profile that suits it.

use std::collections::HashSet;
use std::path::Path;

use futures_util::{StreamExt, stream};
use unstrand_adapters::snmp::{self, Login, LoginKeys, Survey};
use unstrand_model::problem::KeyPath;
use unstrand_model::site::id_ranges;
use unstrand_model::yaml::{PLACEHOLDER, Scalar};

use crate::cli::discover::Discover;
use crate::failure::Failure;
use crate::output::Output;
use crate::yaml_lines::{Line, scalar, secret};

const DEVICES_AT_ONCE: usize = 32;

pub async fn discover(options: &Discover, output: Output) -> Result<(), Failure> {
    let keys = options.snmp_login();
    let login = Login::new(keys.clone(), Path::new(""), &KeyPath::default()).map_err(|problem| {
        Failure::Usage(match (&keys.community, &keys.username) {
            (None, None) => {
                "--snmp needs --community-file or UNSTRAND_SNMP_COMMUNITY, or --username for v3".into()
            }
            _ => format!("the SNMP flags do not fit together: {}", problem.message),
        })
    })?;
    let expand =
        |text: &String| if text.starts_with('[') { Ok(vec![text.clone()]) } else { id_ranges::expand(text) };
    let addresses =
        options.snmp.iter().map(expand).collect::<Result<Vec<_>, _>>().map_err(Failure::Usage)?.concat();
    let surveys = stream::iter(&addresses).map(|address| snmp::survey(address, &login));
    let surveys: Vec<_> = surveys.buffered(DEVICES_AT_ONCE).collect().await;

    let (mut feeds, mut sources, mut failures, mut ids) =
        (Vec::new(), Vec::new(), Vec::new(), HashSet::new());
    for (number, (address, survey)) in (1..).zip(addresses.iter().zip(surveys)) {
        let (name, description, (profile, units)) = match survey {
            Ok(Survey { name, description, profile: Some(profile) }) => (name, description, profile),
            Ok(Survey { description, .. }) => {
                let what =
                    description.map(|text| format!(", which is {:.100},", scalar(&text))).unwrap_or_default();
                failures.push(format!("{address}{what} suits no built-in profile; list its `points` by OID"));
                continue;
            }
            Err(why) => {
                failures.push(why);
                continue;
            }
        };
        let is_plain = |name: &String| {
            name.len() <= 100
                && name != "site"
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        };
        let name = name
            .filter(|name| is_plain(name) && ids.insert(name.clone()))
            .unwrap_or(format!("device-{number}"));
        for (unit, readings) in (1..).zip(&units) {
            let id = if units.len() == 1 { name.clone() } else { format!("{name}-{unit}") };
            let readings =
                readings.iter().map(|(signal, value)| format!("{} {}", signal.name(), signal.show(*value)));
            feeds.push(Line::new(format!("  # {}", Vec::from_iter(readings).join(", "))));
            let feed = Line::new(format!("  - {{ id: {}, limit: {PLACEHOLDER} }}", scalar(&id)));
            feeds.push(feed.need("the most that it may carry, such as 17 kW"));
        }
        let entity = if units.len() == 1 { name.clone() } else { format!("{name}-[1-{}]", units.len()) };
        sources.extend(description.map(|text| Line::new(format!("  # {:.200}", scalar(&text)))));
        sources.push(Line::new(format!("  - id: {}", scalar(&format!("snmp-{name}")))));
        let own = ["kind: snmp".into(), format!("address: {}", scalar(address))]
            .into_iter()
            .chain(login_lines(&keys));
        let own = own.chain([format!("profile: {profile}"), format!("entity: {}", scalar(&entity))]);
        sources.extend(own.map(|line| Line::new(line).indented(4)));
    }
    if sources.is_empty() {
        return Err(anyhow::Error::msg(failures.join("\n")).into());
    }
    let name = Line::new("name: hall").guess("the devices have no name for it");
    let lines = [vec![name, Line::new("feeds:")], feeds, vec![Line::new("sources:")], sources].concat();
    super::print_draft(&lines, &failures, output)
}

/// The site file's keys for the same login as the flags gave.
fn login_lines(keys: &LoginKeys) -> impl Iterator<Item = String> {
    let LoginKeys { version, community, username, auth, password, privacy, privacy_password, context } = keys;
    let texts = [
        ("version", version),
        ("username", username),
        ("auth", auth),
        ("privacy", privacy),
        ("context", context),
    ];
    let secrets = [("community", community), ("password", password), ("privacy_password", privacy_password)];
    let texts =
        texts.into_iter().filter_map(|(key, value)| value.as_ref().map(|Scalar(text)| (key, scalar(text))));
    let secrets = secrets.into_iter().filter_map(|(key, value)| Some((key, secret(value.as_ref()?))));
    texts.chain(secrets).map(|(key, value)| format!("{key}: {value}"))
}
