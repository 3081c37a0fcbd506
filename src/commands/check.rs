//! `unstrand check`: validates the files, and lists what they leave out and which points could be written.

use std::collections::HashSet;

use indexmap::{IndexMap, IndexSet};
use serde::Serialize;
use unstrand_adapters::Clock;
use unstrand_adapters::files::{Export, Request};
use unstrand_controller::policy::PolicyFile;
use unstrand_model::entity::Entity;
use unstrand_model::signal::SignalId;
use unstrand_model::site::{ActionKind, PowerMode, Site};
use unstrand_model::wiring::Wiring;

use crate::failure::Failure;
use crate::output::Output;
use crate::progress::Progress;
use crate::setup::Setup;
use crate::show::{count, names, section};

const NO_POLICY: &str =
    "there is no active policy, so nothing will be found; `unstrand policy export` writes the built-in ones";

#[derive(Serialize)]
struct Checked<'a> {
    site: &'a str,
    policies: Vec<&'a str>,
    points: usize,
    /// The number of points that a source supplies only if its devices have them.
    optional_points: usize,
    writable: Vec<Writable<'a>>,
    acts: Vec<Acting<'a>>,
    freezes: Vec<&'a str>,
    floors: Vec<&'a str>,
    gaps: Vec<Gap<'a>>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct Writable<'a> {
    point: String,
    source: &'a str,
}

/// A group of targets for which `act` allows the same action, and which have a writable point for it.
#[derive(Serialize)]
struct Acting<'a> {
    kind: ActionKind,
    mode: &'static str,
    power_mode: Option<PowerMode>,
    targets: Vec<&'a str>,
}

#[derive(Serialize)]
struct Gap<'a> {
    entities: Vec<&'a str>,
    message: &'a str,
}

pub fn check(setup: &Setup, output: Output) -> Result<(), Failure> {
    let site = &setup.site;
    setup.check_policies()?;

    let points: Vec<_> = setup
        .sources
        .0
        .iter()
        .flat_map(|source| source.points.iter().map(move |point| (source, point)))
        .collect();
    let mut mapped: HashSet<_> = points.iter().map(|(_, point)| point.signal).collect();
    let file_warnings = read_files(setup, &mut mapped);
    let optional = points.iter().filter(|(_, point)| point.is_optional).map(|(_, point)| point.signal);
    let optional_points = optional.collect::<HashSet<_>>().len();
    let writable = points.iter().filter(|(_, point)| point.is_writable);
    let wiring = setup.sources.wiring();
    let checked = Checked {
        site: &site.name,
        policies: setup.policies.iter().map(|policy| policy.name.as_str()).collect(),
        points: mapped.len() - optional_points,
        optional_points,
        writable: writable
            .map(|(source, point)| Writable { point: site.signal_name(point.signal), source: &source.id })
            .collect(),
        acts: acts(site, &wiring),
        freezes: site.act.freezes.iter().map(|freeze| freeze.description.as_str()).collect(),
        floors: site.floors.iter().map(|floor| floor.description.as_str()).collect(),
        gaps: site
            .gaps(|point| mapped.contains(&point))
            .into_iter()
            .map(|(message, entities)| Gap { entities, message })
            .collect(),
        warnings: [warnings(setup, &wiring), file_warnings].concat(),
    };
    Ok(output.result(&checked, || text(setup, &checked))?)
}

/// Reads the exported files, and returns their errors and warnings. Points that are named only in the files'
/// headers are added to `mapped`.
fn read_files(setup: &Setup, mapped: &mut HashSet<SignalId>) -> Vec<String> {
    let progress = Progress::new("reading", setup.sources.files().map(|export| export.size()).sum());
    let request =
        Request { on_progress: &|bytes| progress.advance(bytes), ..Request::everything(&setup.site) };
    let mut warnings = Vec::new();
    for result in Export::read_all(setup.sources.files(), request) {
        match result {
            Ok(contents) => {
                mapped.extend(contents.tracks.iter().map(|track| track.signal()));
                warnings.extend(contents.warnings);
            }
            Err(error) => warnings.push(error),
        }
    }
    warnings.iter().map(|warning| warning.one_line()).collect()
}

fn acts<'a>(site: &'a Site, wiring: &Wiring) -> Vec<Acting<'a>> {
    let mut groups: IndexMap<_, Vec<_>> = IndexMap::new();
    for (target, consent, _) in wiring.permitted_targets(site).filter(|(.., point)| point.is_some()) {
        let power_mode = (consent.kind == ActionKind::PowerCap).then(|| consent.power_mode());
        groups.entry((consent.kind, consent.mode.name(), power_mode)).or_default().push(site.name_of(target));
    }
    for (node, consent) in wiring.steered(site) {
        groups.entry((consent.kind, consent.mode.name(), None)).or_default().push(site.name_of(node));
    }
    groups
        .into_iter()
        .map(|((kind, mode, power_mode), targets)| Acting { kind, mode, power_mode, targets })
        .collect()
}

fn warnings(setup: &Setup, wiring: &Wiring) -> Vec<String> {
    let site = &setup.site;
    let overloads = site.overloaded_at_safe_caps().into_iter().map(|(of, excess)| {
        format!("at their safe caps, the GPUs could overload {} by {excess}", site.limit_name(of))
    });
    let unwritable = ActionKind::ALL.iter().copied().filter_map(|kind| {
        let lacking = wiring
            .permitted_targets(site)
            .filter(|(_, consent, point)| consent.kind == kind && point.is_none());
        let lacking: Vec<_> = lacking.map(|(target, ..)| site.name_of(target)).collect();
        (!lacking.is_empty()).then(|| {
            format!(
                "`act` allows {} on {}, with no writable point for it, so that is only recommended{}",
                kind.name(),
                names(&lacking),
                if kind == ActionKind::PowerCap { "; an `agents` source needs a `key` to write" } else { "" }
            )
        })
    });
    let placement = site.act.allowing_writes().find(|consent| consent.kind == ActionKind::Placement);
    let placement = placement.filter(|_| !wiring.has_scheduler).map(|_| {
        "`act` allows placement, which reaches no scheduler; add a `slurm` or `kubernetes` source".into()
    });
    let echoed = setup.sources.0.iter().flat_map(|source| source.echoed_points()).map(|point| {
        format!("{} is written on the topic that it is read from, so its read-back proves nothing; add `write_topic`", site.signal_name(point.signal))
    });
    let now = Clock::steady().now();
    let past = (site.act.freezes.iter().filter(|freeze| freeze.has_passed(now)))
        .map(|freeze| format!("{} is over; check its dates, or remove it", freeze.description));
    let unplaced = site.floors.iter().filter(|floor| floor.has_unknown_partition()).map(|floor| {
        format!(
            "no rack has the partition of {}, so it covers only jobs that name it; check its spelling",
            floor.description
        )
    });
    let no_policy = setup.policies.iter().all(PolicyFile::is_shadow).then(|| NO_POLICY.into());
    let access = setup
        .sources
        .warnings(site)
        .chain(setup.http.warnings())
        .chain(setup.sinks.iter().flat_map(|sink| sink.warnings()))
        .chain(setup.standby.iter().flat_map(|standby| standby.warnings()));
    let of_acting = overloads.chain(unwritable).chain(placement).chain(past).chain(unplaced);
    of_acting.chain(echoed).chain(access).chain(no_policy).collect()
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
        "{} from {}{}",
        count(checked.points, "point", "points"),
        count(setup.sources.0.len(), "source", "sources"),
        if checked.optional_points > 0 {
            format!(", and up to {} more if the devices have them", checked.optional_points)
        } else {
            String::new()
        },
    );
    let writable = checked.writable.chunk_by(|a, b| a.source == b.source).map(|points| {
        // There are many GPUs, so their points are summarised by node.
        let is_of_gpu =
            |name: &&str| site.point(name).is_some_and(|point| matches!(point.entity, Entity::Gpu(_)));
        let (of_gpus, others): (Vec<_>, Vec<_>) =
            points.iter().map(|each| each.point.as_str()).partition(is_of_gpu);
        let nodes: IndexSet<_> = of_gpus.iter().filter_map(|name| Some(name.rsplit_once('/')?.0)).collect();
        let caps = (!nodes.is_empty()).then(|| {
            format!(
                "the power_cap of {} in {}",
                count(of_gpus.len(), "GPU", "GPUs"),
                Vec::from_iter(nodes).join(", ")
            )
        });
        let all: Vec<_> = others.into_iter().chain(caps.as_deref()).collect();
        format!("{} (source {})", all.join(", "), points[0].source)
    });
    let acts = checked.acts.iter().map(|acting| {
        let power_mode = acting.power_mode.map(|mode| format!(", {mode}")).unwrap_or_default();
        let place = |&target: &&str| match site.entity(target)? {
            Entity::Gpu(gpu) => Some(site.node_of(gpu).id.as_str()),
            other => Some(site.name_of(other)),
        };
        let mut places: Vec<_> = acting.targets.iter().filter_map(place).collect();
        places.dedup();
        let gpus = acting.power_mode.map(|_| format!("{} in ", count(acting.targets.len(), "GPU", "GPUs")));
        let (kind, gpus) = (acting.kind.name(), gpus.unwrap_or_default());
        format!("{kind} ({}{power_mode}): {gpus}{}", acting.mode, places.join(", "))
    });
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
        section("What `act` allows", acts),
        section("Freezes and floors", checked.freezes.iter().chain(&checked.floors).map(ToString::to_string)),
        section("Warnings", checked.warnings.iter().cloned()),
        section(
            "What is left out",
            checked.gaps.iter().map(|gap| format!("{}: {}", names(&gap.entities), gap.message)),
        ),
    ]
    .concat()
}
