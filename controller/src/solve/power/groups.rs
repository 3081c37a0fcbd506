//! The GPUs that get one cap together, and what each group would do with more.

use std::collections::BTreeMap;

use crate::entity::{GpuId, JobId, RackId};
use crate::learn::SpeedCurve;
use crate::plan::Plan;
use crate::signal::Signal;
use crate::site::{ActionKind, Limited};
use crate::state::{IDLE_UTIL, State};
use crate::units::Watts;

/// What a server needs is rounded up to this, so that its cap does not follow every ripple of its load.
const SERVER_STEP: f64 = 25.0;

/// A synchronous job, whose slowest GPU sets its pace, or else a single GPU.
pub(super) struct Group {
    pub members: Vec<Member>,
    /// `None` for idle GPUs, which come last.
    pub priority: Option<i32>,
    pub ceiling: Watts,
    pub cap: Watts,
    /// The limit that stopped it.
    pub stopped_by: Option<usize>,
    safe: Watts,
    /// Where power is shared, the cap beyond which it does no more work.
    enough: Option<Watts>,
    /// Its cap is the first of these plus the second times the water's level.
    line: (Watts, f64),
}

pub(super) struct Member {
    pub gpu: GpuId,
    pub rack: RackId,
    pub floor: Watts,
    /// What a watt of its cap adds at the feeds: at worst, and on average.
    pub worst: f64,
    pub expected: f64,
}

impl Group {
    /// The rounds in which caps are given out, each by priority. Without sharing, every GPU first gets its safe
    /// cap, so that a job can start on any. With it, work comes first, and what nothing can use is left.
    pub const TARGETS: [fn(&Self) -> Watts; 3] = [
        |group| if group.enough.is_some() { Watts::ZERO } else { group.safe.min(group.ceiling) },
        |group| group.enough.map_or(group.ceiling, |enough| enough.min(group.ceiling)),
        |group| group.safe.min(group.ceiling),
    ];

    /// At one level of the water, a further watt buys every group the same.
    pub fn cap_at(&self, level: Watts) -> Watts {
        self.line.0 + level * self.line.1
    }

    pub fn level(&self) -> Watts {
        (self.cap - self.line.0) * self.line.1.recip()
    }
}

pub(super) fn of(state: &State, plan: &Plan) -> Vec<Group> {
    let (site, jobs) = (state.site(), state.jobs());
    let mut groups: Vec<Group> = Vec::new();
    let mut of_job: BTreeMap<JobId, usize> = BTreeMap::new();
    let is_grid_limited = state.ceiling(Limited::Grid).is_some();
    for (&(_, target), step) in plan.moves.iter().filter(|(key, _)| key.0 == ActionKind::PowerCap) {
        let gpu = GpuId::new(target.index());
        let range = state.range(ActionKind::PowerCap, target);
        let Some((min, ceiling)) = range.min.zip(step.to) else { continue };
        let (floor, ceiling, node) = (Watts(min.min(ceiling)), Watts(ceiling), site.node_of(gpu));
        let job = jobs.on_gpu(gpu).and_then(|id| Some((id, jobs.get(id)?)));
        let safe = node.gpu_cap.safe.unwrap_or(floor);
        let index = match job.filter(|(_, job)| job.synchronous) {
            Some((id, _)) => *of_job.entry(id).or_insert(groups.len()),
            None => groups.len(),
        };
        let (appetite, highest) = (state.appetite(gpu), state.highest_cap(gpu).unwrap_or(ceiling));
        if index == groups.len() {
            let is_idle =
                job.is_none() && state.value(Signal::Util.of(gpu)).is_some_and(|util| util < IDLE_UTIL);
            let is_shared = state.grip(gpu).is_shared;
            let enough = match appetite.enough() {
                _ if is_idle => floor,
                Some(share) if is_shared => Watts((share * highest.0 / SERVER_STEP).ceil() * SERVER_STEP),
                _ => highest,
            };
            let curve = appetite.curve().unwrap_or(SpeedCurve::USUAL);
            groups.push(Group {
                members: Vec::new(),
                priority: job.map(|(_, job)| job.priority).or((is_shared && !is_idle).then_some(0)),
                ceiling,
                cap: floor,
                stopped_by: None,
                safe,
                // Under a limit from the grid, low priorities give way even below their safe caps.
                enough: (is_shared || (is_grid_limited && !is_idle)).then_some(enough),
                line: if is_shared || is_grid_limited {
                    (highest * curve.share_worth(0.0), curve.knee / SpeedCurve::USUAL.knee)
                } else {
                    (Watts::ZERO, 1.0)
                },
            });
        }
        let group = &mut groups[index];
        let (worst, duty) = (node.per_gpu_watt, state.expected_draw(gpu, highest).1);
        group.members.push(Member { gpu, rack: node.rack, floor, worst, expected: worst * duty });
        (group.ceiling, group.safe, group.cap) =
            (group.ceiling.min(ceiling), group.safe.min(safe), group.cap.min(floor));
    }
    groups
}
