//! Drafts a source for each BACnet device, with its objects as points that are yet to be named.

use unstrand_adapters::bacnet::{self, FoundObject};
use unstrand_model::units::Dimension;
use unstrand_model::yaml::PLACEHOLDER;

use crate::cli::discover::Discover;
use crate::failure::Failure;
use crate::output::Output;
use crate::show::count;
use crate::yaml_lines::{Line, scalar};

pub async fn discover(options: &Discover, output: Output) -> Result<(), Failure> {
    let name = Line::new("name: hall").guess("a building system has no name for it");
    let (mut lines, mut failures) = (vec![name, Line::new("sources:")], Vec::new());
    for (number, address) in (1..).zip(&options.bacnet) {
        let survey = match bacnet::survey(address, options.network, options.mac.as_deref()).await {
            Ok(survey) => survey,
            Err(why) => {
                failures.push(why);
                continue;
            }
        };
        let name = survey.name.map_or("A device".into(), |name| scalar(&name));
        lines.push(Line::new(format!(
            "  # {name:.200}, with {}",
            count(survey.objects.len(), "object", "objects")
        )));
        lines.push(Line::new(format!("  - id: bms-{number}")));
        let keys = [
            Some("kind: bacnet".into()),
            Some(format!("address: {}", scalar(address))),
            options.network.map(|network| format!("network: {network}")),
            options.mac.as_deref().map(|mac| format!("mac: {}", scalar(mac))),
        ];
        lines.extend(keys.into_iter().flatten().map(|line: String| Line::new(line).indented(4)));
        let points = Line::new(format!("    points: {PLACEHOLDER}"));
        lines.push(points.need(
            "delete that word, and uncomment and name each point that you need, such as cdu-1.supply_temp",
        ));
        lines.extend(survey.objects.iter().map(|object| Line::new(point(object)).indented(6)));
    }
    if failures.len() == options.bacnet.len() {
        return Err(anyhow::Error::msg(failures.join("\n")).into());
    }
    super::print_draft(&lines, &failures, output)
}

fn point(FoundObject { object, name, unit, value, is_commandable }: &FoundObject) -> String {
    let unit = unit.as_deref().unwrap_or_default();
    let value = match value {
        Ok(value) => format!("{} {unit}", Dimension::Count.show(*value)),
        Err(why) if unit.is_empty() => why.clone(),
        Err(why) => format!("{why}; in {unit}"),
    };
    let (name, more) =
        (scalar(name.as_deref().unwrap_or_default()), if *is_commandable { ", commandable" } else { "" });
    format!("# ENTITY.SIGNAL: {{ object: \"{object}\" }}   # {name:.200}: {}{more}", value.trim_end())
}
