//! Groups of GPUs that get the same cap, and how much each group gains from more power.

use std::ops::Range;

use foldhash::HashMap;
use unstrand_model::entity::{GpuId, JobId, RackId};
use unstrand_model::signal::Signal;
use unstrand_model::site::power::LimitKind;
use unstrand_model::site::{ActMode, ActionKind, Shedding};
use unstrand_model::units::Watts;

use crate::plan::{Plan, PlanningInput};
use crate::solve::floor_of;
use crate::state::IDLE_UTIL;
use crate::state::estimates::SpeedCurve;

/// The cap that an inference server needs is rounded up to a multiple of this many watts, so that it does not
/// follow every small change of load.
const SERVER_STEP: f64 = 10.0;
/// The share of a further watt of cap that a usual job draws on average, and the least that is believed.
const USUAL_DRAW_FRACTION: f64 = 0.8;
const MIN_DRAW_FRACTION: f64 = 0.2;
/// In an even cut, the water-filling level at which every GPU has its highest cap.
const EVEN_LEVEL_AT_MAXIMUM: Watts = Watts(1000.0);

/// The GPUs of one synchronous job, whose slowest GPU sets its pace, or else adjacent GPUs in a rack that
/// have identical parameters.
pub(super) struct Group {
    pub members: Vec<Member>,
    /// `None` for idle GPUs, which come last.
    pub priority: Option<i32>,
    pub ceiling: Watts,
    pub cap: Watts,
    /// The index of the constraint that stopped the cap from rising.
    pub stopped_by: Option<usize>,
    is_one_job: bool,
    safe: Watts,
    /// The highest floor that the site promises any of its GPUs.
    floor: Watts,
    is_frozen: bool,
    /// Where power is shared, the cap above which the group does no more work.
    enough: Option<Watts>,
    /// The intercept and the slope of the group's cap as a function of the water-filling level.
    line: (Watts, f64),
    /// Under leases, the cap above which its job's expected draw grows no more.
    saturation: Option<Watts>,
    /// Once its line reaches this cap, it gets its ceiling.
    lifted_from: Option<Watts>,
    /// Whether its job is in a pause, and lends its watts to the working jobs of its priority.
    pub is_lending: bool,
    /// Where watts move between jobs all the time, the lowest present cap of its GPUs.
    pub present: Option<Watts>,
}

/// GPUs with consecutive indices in one rack.
pub(super) struct Member {
    gpus: Range<usize>,
    pub rack: RackId,
    pub min_cap: Watts,
    /// The watts added at the feeds when each of these GPUs' caps rises by one watt, in the worst case.
    /// `expected` is the same on average.
    pub worst: f64,
    pub expected: f64,
    /// The standard deviation of what these GPUs draw at the feeds under their present caps.
    pub swing: f64,
}

impl Member {
    pub fn gpus(&self) -> impl Iterator<Item = GpuId> {
        self.gpus.clone().map(GpuId::new)
    }

    fn is_followed_by(&self, next: &Self) -> bool {
        (self.gpus.end, self.rack, self.min_cap) == (next.gpus.start, next.rack, next.min_cap)
    }
}

impl Group {
    /// The target cap of each allocation round. Each round goes in order of priority.
    ///
    /// 1. Floors.
    /// 2. Without power sharing, every GPU's safe cap, so that a job can start on any GPU.
    /// 3. The present caps of frozen GPUs, since a cut could not be undone during the freeze.
    /// 4. As much as each GPU can use. Power that no GPU can use stays unallocated.
    /// 5. The safe caps that are still lacking.
    pub const TARGETS: [fn(&Self) -> Watts; 5] = [
        |group| group.floor,
        |group| if group.enough.is_some() { Watts::ZERO } else { group.safe.min(group.ceiling) },
        |group| if group.is_frozen { group.ceiling } else { Watts::ZERO },
        |group| group.enough.map_or(group.ceiling, |enough| enough.min(group.ceiling)),
        |group| group.safe.min(group.ceiling),
    ];

    fn is_like(&self, other: &Self) -> bool {
        let terms = |group: &Self| {
            (
                group.is_one_job,
                group.priority,
                group.ceiling,
                group.safe,
                group.floor,
                group.is_frozen,
                group.enough,
                group.line,
                group.present,
            )
        };
        terms(self) == terms(other)
    }

    fn add(&mut self, member: Member) {
        match self.members.last_mut().filter(|last| last.is_followed_by(&member)) {
            Some(last) => {
                (last.gpus.end, last.worst, last.expected) =
                    (member.gpus.end, last.worst + member.worst, last.expected + member.expected);
                last.swing += member.swing;
            }
            None => self.members.push(member),
        }
    }

    /// The group's cap at a water-filling level. At one level, a further watt gives every group the same
    /// gain.
    pub fn cap_at(&self, level: Watts) -> Watts {
        let cap = self.line.0 + level * self.line.1;
        if self.lifted_from.is_some_and(|from| cap >= from) { self.ceiling.max(cap) } else { cap }
    }

    /// What a member adds to its rack's worst-case and expected draw if the group's cap moves to `to`.
    pub fn extra(&self, member: &Member, to: Watts) -> (Watts, Watts) {
        let [from, to] = [self.cap, to].map(|cap| cap.max(member.min_cap));
        let drawn = |cap: Watts| self.saturation.map_or(cap, |most| cap.min(most));
        ((to - from) * member.worst, (drawn(to) - drawn(from)) * member.expected)
    }

    pub fn level(&self) -> Watts {
        (self.cap - self.line.0) * self.line.1.recip()
    }
}

pub(super) fn of(input: &PlanningInput, plan: &Plan) -> Vec<Group> {
    let (site, jobs) = (input.site(), input.jobs());
    let mut groups: Vec<Group> = Vec::new();
    let mut of_job: HashMap<JobId, usize> = HashMap::default();
    let (freeze_on, is_even) = (input.freezes(), site.shedding == Shedding::Even);
    let is_grid_limited = input.ceiling(LimitKind::Grid).is_some();
    let at_safe_caps = || {
        site.rack_ids().map(|rack| site.rack_draw_at(rack, |node| node.gpu_cap.safe)).sum::<Option<Watts>>()
    };
    let is_below_safe_caps = input.ceiling(LimitKind::Grid).is_some_and(|limit| at_safe_caps() > Some(limit));
    for (gpu, step) in site.gpu_ids().filter_map(|gpu| Some((gpu, plan.get(ActionKind::PowerCap, gpu)?))) {
        let range = input.range(ActionKind::PowerCap, gpu.into());
        let Some((min, ceiling)) = range.min.zip(step.to) else { continue };
        let (min_cap, ceiling, node) = (Watts(min.min(ceiling)), Watts(ceiling), site.node_of(gpu));
        let job = jobs.on_gpu(gpu).and_then(|id| Some((id, jobs.get(id)?)));
        let safe = node.gpu_cap.safe.unwrap_or(min_cap);
        let floor = floor_of(input, gpu).map_or(Watts::ZERO, |(_, floor)| floor.min(ceiling));
        let is_frozen = freeze_on(gpu.into()).is_some();
        let mut index = match job.filter(|(_, job)| job.synchronous) {
            Some((id, _)) => *of_job.entry(id).or_insert(groups.len()),
            None => groups.len(),
        };
        let (gpu_response, highest) = (input.gpu_response(gpu), input.highest_cap(gpu).unwrap_or(ceiling));
        let (worst, draw_fraction) = (node.per_gpu_watt, input.expected_draw(gpu, highest).1);
        let member = Member {
            gpus: gpu.index()..gpu.index() + 1,
            rack: node.rack,
            min_cap,
            worst,
            expected: worst * draw_fraction,
            swing: worst * gpu_response.swing(highest),
        };
        if index == groups.len() {
            let is_idle =
                job.is_none() && input.value(Signal::Util.of(gpu)).is_some_and(|util| util < IDLE_UTIL);
            let (is_shared, is_leased) = (input.cap_consent(gpu).is_shared, input.cap_consent(gpu).is_leased);
            let is_one_job = job.is_some_and(|(_, job)| job.synchronous);
            let can_rise = input.abnormal_feed_of(node.rack).is_none() && !is_frozen;
            let enough = match gpu_response.enough() {
                // Caps cannot rise while a feed is abnormal or during a freeze, so a cap that was lowered now could not be
                // restored.
                _ if !can_rise => highest,
                _ if is_idle => min_cap,
                Some(share) if is_shared => Watts((share * highest.0 / SERVER_STEP).ceil() * SERVER_STEP),
                _ => highest,
            };
            let curve = gpu_response.curve().unwrap_or(SpeedCurve::DEFAULT);
            // Under leases a watt of cap costs only what is drawn of it. A server that needs more draws all of it.
            let drawn = match (is_leased, is_one_job) {
                (false, _) => USUAL_DRAW_FRACTION,
                (true, true) => gpu_response.draw_fraction().max(MIN_DRAW_FRACTION),
                (true, false) => 1.0,
            };
            let steepness = gpu_response.steepness() * USUAL_DRAW_FRACTION / drawn;
            let is_moving = is_shared && input.is_acting();
            let group = Group {
                saturation: gpu_response.saturation().filter(|_| is_leased),
                lifted_from: (is_leased && is_one_job && !is_even)
                    .then(|| gpu_response.cap_to_lift_from(highest))
                    .flatten(),
                is_lending: is_one_job && is_moving && !is_leased && !is_grid_limited,
                present: step.from.map(Watts).filter(|_| is_moving),
                members: Vec::new(),
                is_one_job,
                priority: job
                    .map(|(_, job)| if is_even { 0 } else { job.priority })
                    .or((is_shared && !is_idle).then_some(0)),
                ceiling,
                cap: min_cap,
                stopped_by: None,
                safe,
                floor,
                is_frozen,
                // Under a grid limit, low-priority jobs may be cut even below their safe caps. If it is too low
                // for all safe caps, idle GPUs come last.
                enough: (is_shared || is_below_safe_caps || (is_grid_limited && !is_idle)).then_some(enough),
                line: if is_even {
                    (Watts::ZERO, highest / EVEN_LEVEL_AT_MAXIMUM)
                } else if is_shared || is_grid_limited {
                    (highest * curve.share_worth(0.0, steepness), curve.knee / SpeedCurve::DEFAULT.knee)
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
        group.is_lending &= gpu_response.can_lend() && !is_frozen && rises_at_once(input, gpu);
        group.saturation = group.saturation.zip(gpu_response.saturation()).map(|(ours, its)| ours.max(its));
        group.present = group.present.zip(step.from).map(|(ours, its)| ours.min(Watts(its)));
        (group.floor, group.is_frozen) = (group.floor.max(floor), group.is_frozen || is_frozen);
        (group.ceiling, group.safe, group.cap) =
            (group.ceiling.min(ceiling), group.safe.min(safe), group.cap.min(min_cap));
    }
    // A GPU keeps its floor even if another GPU of its job is slower.
    groups.iter_mut().for_each(|group| group.ceiling = group.ceiling.max(group.floor));
    groups
}

/// Whether a cap that was lowered could be put back in one write, without waiting for anyone.
fn rises_at_once(input: &PlanningInput, gpu: GpuId) -> bool {
    let consent = input.site().consent(ActionKind::PowerCap, gpu.into());
    input.abnormal_feed_of(input.site().rack_of(gpu)).is_none()
        && consent.is_some_and(|consent| {
            consent.mode == ActMode::Auto && consent.step.is_none() && consent.every.is_none()
        })
}
