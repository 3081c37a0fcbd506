//! `unstrand check`: what the files say, what they leave out, and what could be written.

use std::collections::HashSet;

use serde::Serialize;
use unstrand_adapters::files::Request;
use unstrand_controller::Controller;
use unstrand_controller::input::Inputs;
use unstrand_controller::problem::FileErrors;
use unstrand_controller::signal::SignalId;
use unstrand_controller::time::Time;

use crate::failure::Failure;
use crate::output::Output;
use crate::progress::Progress;
use crate::setup::Setup;
use crate::show::{count, names, section};

#[derive(Serialize)]
struct Checked<'a> {
    site: &'a str,
    policies: Vec<&'a str>,
    points: usize,
    writable: Vec<Writable<'a>>,
    gaps: Vec<Gap<'a>>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct Writable<'a> {
    point: String,
    source: &'a str,
}

#[derive(Serialize)]
struct Gap<'a> {
    entities: Vec<&'a str>,
    message: &'a str,
}

pub fn check(setup: &Setup, output: Output) -> Result<(), Failure> {
    let site = &setup.site;
    // One run without readings finds whatever goes wrong before a script's first read.
    let mut controller = Controller::new(site.clone(), &setup.policies);
    controller.observe(&Inputs::default(), Time(0));
    controller.tick();
    let errors: Vec<_> = controller.report().policy_errors.into_iter().map(|failure| failure.error).collect();
    if !errors.is_empty() {
        return Err(FileErrors(errors).into());
    }

    let points: Vec<_> = setup
        .sources
        .0
        .iter()
        .flat_map(|source| source.points().into_iter().map(move |point| (source, point)))
        .collect();
    let mut mapped: HashSet<_> = points.iter().map(|(_, point)| point.signal).collect();
    let file_warnings = read_files(setup, &mut mapped);
    let writable = points.iter().filter(|(_, point)| point.is_writable);
    let checked = Checked {
        site: &site.name,
        policies: setup.policies.iter().map(|policy| policy.name.as_str()).collect(),
        points: mapped.len(),
        writable: writable
            .map(|(source, point)| Writable { point: site.signal_name(point.signal), source: &source.id })
            .collect(),
        gaps: site
            .gaps(|point| mapped.contains(&point))
            .into_iter()
            .map(|(message, entities)| Gap { entities, message })
            .collect(),
        warnings: [warnings(setup), file_warnings].concat(),
    };
    Ok(output.result(&checked, || text(setup, &checked))?)
}

/// What is wrong or in doubt in the files. It adds the points that only their headers name to `mapped`.
fn read_files(setup: &Setup, mapped: &mut HashSet<SignalId>) -> Vec<String> {
    let progress = Progress::new("reading", setup.sources.files().map(|export| export.size()).sum());
    let request =
        Request { on_progress: &|bytes| progress.advance(bytes), ..Request::everything(&setup.site) };
    let mut warnings = Vec::new();
    for export in setup.sources.files() {
        match export.read(request) {
            Ok(contents) => {
                mapped.extend(contents.tracks.iter().map(|track| track.signal()));
                warnings.extend(contents.warnings);
            }
            Err(error) => warnings.push(error),
        }
    }
    warnings.iter().map(|warning| warning.one_line()).collect()
}

fn warnings(setup: &Setup) -> Vec<String> {
    let site = &setup.site;
    let overloads = site.overloaded_at_safe_caps().into_iter();
    let overloads = overloads.map(|(feed, excess)| {
        format!("at their safe caps, the GPUs could overload {} by {excess}", site[feed].id)
    });
    let acting = site.act.allowing_writes();
    overloads
        .chain(
            acting.map(|consent| {
                format!("`act` allows {}, but this version only recommends", consent.kind.name())
            }),
        )
        .chain(setup.policies.is_empty().then(|| "there is no policy, so nothing will be found".into()))
        .collect()
}

fn text(setup: &Setup, checked: &Checked) -> String {
    let site = &setup.site;
    let parts = [
        count(site.feeds.len(), "feed", "feeds"),
        count(site.cooling_loops.len(), "cooling loop", "cooling loops"),
        count(site.racks.len(), "rack", "racks"),
        count(site.nodes.len(), "node", "nodes"),
        count(site.gpus.len(), "GPU", "GPUs"),
    ];
    let sources = format!(
        "{} from {}",
        count(checked.points, "point", "points"),
        count(setup.sources.0.len(), "source", "sources")
    );
    let writable = checked.writable.iter().map(|each| format!("{} (source {})", each.point, each.source));
    [
        format!(
            "{} is valid: {}; {sources}.\nPolicies: {}.\n",
            site.name,
            parts.join(", "),
            checked.policies.join(", ")
        ),
        if checked.writable.is_empty() {
            "No point can be written.\n".into()
        } else {
            section("Points that can be written", writable)
        },
        section("Warnings", checked.warnings.iter().cloned()),
        section(
            "What is left out",
            checked.gaps.iter().map(|gap| format!("{}: {}", names(&gap.entities), gap.message)),
        ),
    ]
    .concat()
}
