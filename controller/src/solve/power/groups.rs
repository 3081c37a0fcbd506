//! The GPUs that get one cap together, and what each group would do with more.

use std::ops::Range;

use foldhash::HashMap;
use unstrand_model::entity::{GpuId, JobId, RackId};
use unstrand_model::signal::Signal;
use unstrand_model::site::ActionKind;
use unstrand_model::site::power::Limited;
use unstrand_model::units::Watts;

use crate::plan::{Plan, PlanningInput};
use crate::state::IDLE_UTIL;
use crate::state::estimates::SpeedCurve;

/// What a server needs is rounded up to this, so that its cap does not follow every ripple of its load.
const SERVER_STEP: f64 = 25.0;

/// A synchronous job, whose slowest GPU sets its pace, or else neighbours in a rack that are alike in every way.
pub(super) struct Group {
    pub members: Vec<Member>,
    /// `None` for idle GPUs, which come last.
    pub priority: Option<i32>,
    pub ceiling: Watts,
    pub cap: Watts,
    /// The limit that stopped it.
    pub stopped_by: Option<usize>,
    is_one_job: bool,
    safe: Watts,
    /// Where power is shared, the cap beyond which it does no more work.
    enough: Option<Watts>,
    /// Its cap is the first of these plus the second times the water's level.
    line: (Watts, f64),
}

/// GPUs with numbers in a row, in one rack.
pub(super) struct Member {
    gpus: Range<usize>,
    pub rack: RackId,
    pub floor: Watts,
    /// What a watt of each one's cap adds at the feeds: at worst, and on average.
    pub worst: f64,
    pub expected: f64,
}

impl Member {
    pub fn gpus(&self) -> impl Iterator<Item = GpuId> {
        self.gpus.clone().map(GpuId::new)
    }

    fn is_followed_by(&self, next: &Self) -> bool {
        (self.gpus.end, self.rack, self.floor) == (next.gpus.start, next.rack, next.floor)
    }
}

impl Group {
    /// The rounds in which caps are given out, each by priority. Without sharing, every GPU first gets its safe
    /// cap, so that a job can start on any. With it, work comes first, and what nothing can use is left.
    pub const TARGETS: [fn(&Self) -> Watts; 3] = [
        |group| if group.enough.is_some() { Watts::ZERO } else { group.safe.min(group.ceiling) },
        |group| group.enough.map_or(group.ceiling, |enough| enough.min(group.ceiling)),
        |group| group.safe.min(group.ceiling),
    ];

    fn is_like(&self, other: &Self) -> bool {
        let terms = |group: &Self| {
            (group.is_one_job, group.priority, group.ceiling, group.safe, group.enough, group.line)
        };
        terms(self) == terms(other)
    }

    fn add(&mut self, member: Member) {
        match self.members.last_mut().filter(|last| last.is_followed_by(&member)) {
            Some(last) => {
                (last.gpus.end, last.worst, last.expected) =
                    (member.gpus.end, last.worst + member.worst, last.expected + member.expected)
            }
            None => self.members.push(member),
        }
    }

    /// At one level of the water, a further watt buys every group the same.
    pub fn cap_at(&self, level: Watts) -> Watts {
        self.line.0 + level * self.line.1
    }

    pub fn level(&self) -> Watts {
        (self.cap - self.line.0) * self.line.1.recip()
    }
}

pub(super) fn of(input: &PlanningInput, plan: &Plan) -> Vec<Group> {
    let (site, jobs) = (input.site(), input.jobs());
    let mut groups: Vec<Group> = Vec::new();
    let mut of_job: HashMap<JobId, usize> = HashMap::default();
    let is_grid_limited = input.ceiling(Limited::Grid).is_some();
    for (gpu, step) in site.gpu_ids().filter_map(|gpu| Some((gpu, plan.get(ActionKind::PowerCap, gpu)?))) {
        let range = input.range(ActionKind::PowerCap, gpu.into());
        let Some((min, ceiling)) = range.min.zip(step.to) else { continue };
        let (floor, ceiling, node) = (Watts(min.min(ceiling)), Watts(ceiling), site.node_of(gpu));
        let job = jobs.on_gpu(gpu).and_then(|id| Some((id, jobs.get(id)?)));
        let safe = node.gpu_cap.safe.unwrap_or(floor);
        let mut index = match job.filter(|(_, job)| job.synchronous) {
            Some((id, _)) => *of_job.entry(id).or_insert(groups.len()),
            None => groups.len(),
        };
        let (gpu_response, highest) = (input.gpu_response(gpu), input.highest_cap(gpu).unwrap_or(ceiling));
        let (worst, duty) = (node.per_gpu_watt, input.expected_draw(gpu, highest).1);
        let member = Member {
            gpus: gpu.index()..gpu.index() + 1,
            rack: node.rack,
            floor,
            worst,
            expected: worst * duty,
        };
        if index == groups.len() {
            let is_idle =
                job.is_none() && input.value(Signal::Util.of(gpu)).is_some_and(|util| util < IDLE_UTIL);
            let is_shared = input.cap_consent(gpu).is_shared;
            let enough = match gpu_response.enough() {
                // A cap that was given up now could not come back.
                _ if input.abnormal_feed_of(node.rack).is_some() => highest,
                _ if is_idle => floor,
                Some(share) if is_shared => Watts((share * highest.0 / SERVER_STEP).ceil() * SERVER_STEP),
                _ => highest,
            };
            let curve = gpu_response.curve().unwrap_or(SpeedCurve::DEFAULT);
            let group = Group {
                members: Vec::new(),
                is_one_job: job.is_some_and(|(_, job)| job.synchronous),
                priority: job.map(|(_, job)| job.priority).or((is_shared && !is_idle).then_some(0)),
                ceiling,
                cap: floor,
                stopped_by: None,
                safe,
                // Under a limit from the grid, low priorities give way even below their safe caps.
                enough: (is_shared || (is_grid_limited && !is_idle)).then_some(enough),
                line: if is_shared || is_grid_limited {
                    (highest * curve.share_worth(0.0), curve.knee / SpeedCurve::DEFAULT.knee)
                } else {
                    (Watts::ZERO, 1.0)
                },
            };
            let joins = |last: &Group| {
                !group.is_one_job && last.is_like(&group) && last.members[0].is_followed_by(&member)
            };
            if groups.last().is_some_and(joins) { index -= 1 } else { groups.push(group) }
        }
        let group = &mut groups[index];
        group.add(member);
        (group.ceiling, group.safe, group.cap) =
            (group.ceiling.min(ceiling), group.safe.min(safe), group.cap.min(floor));
    }
    groups
}
