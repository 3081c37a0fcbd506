//! Makes each tick's plan from the policies' proposals: solvers first, and the guard last.

mod tracker;
mod tuner;

use unstrand_model::entity::Entity;
use unstrand_model::report::Recommendation;
use unstrand_model::site::ActionKind;
use unstrand_model::time::Time;

use self::tracker::RecommendationTracker;
pub(crate) use self::tracker::split_id;
use self::tuner::Tuner;
use crate::by_target::{ByTarget, Target};
use crate::guard::{self, Rule};
use crate::plan::{Plan, PlanningInput};
use crate::policy::Policies;
use crate::solve;

/// Faults of the controller itself, which only the simulator sets.
#[derive(Clone, Copy, Debug, Default)]
pub struct FaultInjection {
    pub disabled_rule: Option<Rule>,
    /// What policies ask for goes straight to the guard, as if the solvers had a bug.
    pub skips_solvers: bool,
}

#[derive(Default)]
pub(crate) struct Planner {
    pub plan: Plan,
    pub last_planned: Option<Time>,
    tracker: RecommendationTracker,
    tuner: Tuner,
    /// The recommendations from before a restart, which are shown until there is a plan.
    pub restored: Vec<Recommendation>,
}

impl Planner {
    /// Makes a new plan. The moves that will be written must not depend on advice that operators may ignore,
    /// so the two are planned separately.
    pub fn replan(&mut self, input: PlanningInput, policies: &Policies, faults: FaultInjection) {
        let mut proposed = Plan::from_proposals(&input, policies);
        self.tuner.choose(&input, &mut proposed);
        let is_carried_out = |(kind, target): Target| {
            !input.is_acting() || kind == ActionKind::Placement || input.will_write(kind, target)
        };
        let has_advice =
            input.is_acting() && proposed.moves.iter().any(|(target, _)| !is_carried_out(target));
        let advice = has_advice.then(|| {
            let advises_caps = input.actuation.caps.iter().any(|cap| !cap.is_writable);
            self.solve(&input.for_advice(), proposed.clone(), |_| true, advises_caps, faults).moves
        });
        let mut plan = self.solve(&input, proposed, is_carried_out, true, faults);
        for (target, step) in advice.into_iter().flat_map(ByTarget::into_entries) {
            if !is_carried_out(target) {
                plan.moves.insert(target, step);
            }
        }
        self.tracker.update(&plan, input.now());
        (self.plan, self.last_planned) = (plan, Some(input.now()));
        self.restored.clear();
    }

    fn solve(
        &self,
        input: &PlanningInput,
        mut plan: Plan,
        is_included: impl Fn(Target) -> bool,
        keeps_caps: bool,
        faults: FaultInjection,
    ) -> Plan {
        guard::add_standing_values(input, &mut plan);
        plan.moves.retain(is_included);
        if !faults.skips_solvers {
            solve::solve(input, &mut plan, keeps_caps);
        }
        self.tracker.apply_dead_band(&mut plan);
        guard::check(input, &mut plan, faults.disabled_rule);
        plan
    }

    /// The recommendations of the latest plan.
    pub fn recommendations(&self, input: &PlanningInput) -> Vec<Recommendation> {
        self.tracker.recommendations(&self.plan, input)
    }

    pub fn restore(&mut self, target: Entity, stored: Recommendation) {
        self.tracker.restore(target, &stored);
        self.restored.push(stored);
    }
}
