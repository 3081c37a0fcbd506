//! Drafts a site file from the metadata that a building management system publishes on DSX Exchange.

use std::collections::BTreeSet;

use unstrand_adapters::access::Access;
use unstrand_adapters::dsx::{self, Meaning, Survey};

use super::plant::Plant;
use crate::cli::broker::BrokerFlags;
use crate::cli::discover::Discover;
use crate::failure::Failure;
use crate::output::{self, Output};
use crate::show::count;
use crate::yaml_lines::{Drafted, Line, scalar, secret};

const HINTS: [&str; 3] = [
    "# The building system knows no servers. Add them, with a source for their GPUs:",
    "# nodes:",
    "#   - { id: \"n[01-18]\", rack: RACK, gpus: 4, overhead: 1.5 kW, gpu_cap: { min: 200 W, max: 1200 W }, gpu_temp: { max: 85 C } }",
];

pub async fn discover(flags: &BrokerFlags, options: &Discover, output: Output) -> Result<(), Failure> {
    let broker = flags.resolve()?;
    output::note(format_args!("Listening for metadata, for up to {}.", options.timeout));
    let Survey { points, .. } =
        dsx::survey(&broker, options.timeout, options.quiet).await.map_err(anyhow::Error::msg)?;
    let known = || points.values().flatten();
    let plant = Plant::of(known());
    if plant.is_empty() {
        return Err(anyhow::anyhow!(
            "none of its {} is of a rack, a CDU or a power meter",
            count(points.len(), "point", "points")
        )
        .into());
    }
    let mut lines = vec![Line::new("name: hall").guess("a building system has no name for it")];
    lines.extend(plant.lines());
    lines.extend(HINTS.map(Line::new));
    lines.extend(["sources:", "  - id: bms", "    kind: dsx"].map(Line::new));
    lines.push(Line::new(format!("    address: {}", scalar(&flags.address))));
    lines.extend(access(&flags.login.access()).map(|line| Line::new(line).indented(4)));
    let writers = known()
        .filter(|point| point.meaning() == Some(Meaning::SupplyRequest))
        .filter_map(|point| point.integration.as_deref());
    let writers: Vec<_> = writers.collect::<BTreeSet<_>>().into_iter().map(scalar).collect();
    if !writers.is_empty() {
        lines.push(Line::new(format!("    # It takes setpoint requests from {}. To act, add `integration` with the name that it has for this daemon.", writers.join(" and "))));
    }
    lines.extend(plant.renamed().map(|line| line.indented(4)));

    let drafted = Drafted::of(&lines);
    output.result(&drafted, || drafted.site_file.clone())?;
    let (used, unreadable) =
        (known().filter(|point| point.meaning().is_some()).count(), points.len() - known().count());
    output::note(format_args!(
        "It describes {}, of which {used} are of use here.",
        count(points.len(), "point", "points")
    ));
    if let Some((first, _)) = points.iter().find(|(_, point)| point.is_none()) {
        output::note(format_args!(
            "warning: metadata that cannot be read: {unreadable}, such as that of {}",
            scalar(first)
        ));
    }
    output::note(drafted.next_steps());
    Ok(())
}

/// The site file's keys for the same credentials and TLS settings as the flags gave.
fn access(Access { username, password, tls, .. }: &Access) -> impl Iterator<Item = String> + use<> {
    let password = password.as_ref().map(|place| format!("password: {}", secret(place)));
    let tls = tls.as_ref().map(|tls| {
        let files = [("ca", &tls.ca), ("cert", &tls.cert), ("key", &tls.key)];
        let keys = files
            .iter()
            .filter_map(|(key, path)| Some(format!("{key}: {}", scalar(&path.as_ref()?.to_string_lossy()))));
        format!("tls: {{ {} }}", keys.collect::<Vec<_>>().join(", "))
    });
    [username.as_ref().map(|name| format!("username: {}", scalar(&name.0))), password, tls]
        .into_iter()
        .flatten()
}
