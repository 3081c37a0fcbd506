//! Chooses the supply temperatures that policies leave to the cooling meter. Once an interval, it takes the setting that
//! the model expects to cost least, or a step toward one that may turn out to cost less.

use std::collections::BTreeMap;
use std::rc::Rc;

use unstrand_model::entity::{Entity, LoopId};
use unstrand_model::signal::Signal;
use unstrand_model::site::ActionKind::SupplyTemp;
use unstrand_model::time::{Span, Time};

use crate::plan::{Plan, PlanningInput};
use crate::policy::Proposal;
use crate::state::estimates::{Conditions, CoolingModel, Saving};

/// The most kelvin by which a supply moves in one interval, unless the meter has shown that the move pays.
const TRIAL_STEP: f64 = 2.0;
/// A setting is judged as if it saved this many standard deviations more than expected, so that the unknown gets tried.
const OPTIMISM: f64 = 1.2;
/// At first nearly everything is unknown, and trying all of it would cost more than it could find. So the optimism grows from
/// nothing over this time.
const FULL_OPTIMISM_AFTER: Span = Span::days(7);
/// As shares of the plant's usual power: the uncertainty that is not worth a trial, and the gain that is not worth a move.
const NEGLIGIBLE_UNCERTAINTY: f64 = 0.015;
const NEGLIGIBLE_GAIN: f64 = 0.001;
/// The settings that are compared lie this far apart for a chiller, and twice as far for a tower.
const GRID: f64 = 0.5;
const MAX_CANDIDATES: f64 = 40.0;
/// A tower whose fans are to run at full speed gets a setpoint this far below what it can reach.
const BELOW_REACH: f64 = 2.0;

#[derive(Default)]
pub(super) struct Tuner {
    /// The interval that the goals were chosen after, and the loops that were tuned then.
    chosen_for: Option<(Time, Vec<LoopId>)>,
    goals: BTreeMap<LoopId, Goal>,
}

#[derive(Clone, Copy)]
struct Goal {
    celsius: f64,
    /// What the cooling plant would save, for the first loop of those that move together.
    saving: Option<Saving>,
    cause: Cause,
}

#[derive(Clone, Copy, PartialEq)]
enum Cause {
    Measured,
    Trial,
    Parent,
}

/// By tuned loop, the warmest supply that its policy allows.
type Warmest = BTreeMap<LoopId, f64>;

impl Tuner {
    /// Replaces the value of each tuned proposal, which is only its upper bound, with the tuner's choice.
    pub fn choose(&mut self, input: &PlanningInput, plan: &mut Plan) {
        let bound = |id| {
            let step = plan.get(SupplyTemp, id).filter(|step| step.proposal.is_tuned)?;
            Some((id, step.proposal.value?))
        };
        let warmest: Warmest = input.site().loop_ids().filter_map(bound).collect();
        let model = input.cooling_model().filter(|_| !warmest.is_empty());
        let inputs = model.map(|model| (model.learnt_until(), warmest.keys().copied().collect()));
        if self.chosen_for != inputs {
            self.chosen_for = inputs;
            self.goals =
                model.map(|model| Search { input, model, warmest: &warmest }.goals()).unwrap_or_default();
        }
        for (&id, &warmest) in &warmest {
            let Some(step) = plan.get_mut(SupplyTemp, id) else { continue };
            let goal = self.goals.get(&id);
            // A child gets colder only after its parent has. Otherwise it would force the parent to follow at once.
            let cooling = &input.site()[id];
            let parents = cooling.parent.and_then(|parent| input.present(SupplyTemp, parent.into()));
            let coldest_for_parent = parents
                .zip(step.from)
                .map_or(f64::MIN, |(parents, from)| from.min(parents + cooling.approach.0));
            let celsius = goal.map(|goal| goal.celsius.min(warmest).max(coldest_for_parent)).or(step.from);
            (step.to, step.asked, step.is_optional) = (celsius, celsius.unwrap_or(warmest), true);
            let saving = goal.and_then(|goal| goal.saving);
            step.proposal = Rc::new(Proposal {
                value: Some(step.asked),
                gain: saving.map(|saving| saving.mean),
                gain_range: saving.map(Saving::range),
                reason: goal.map_or("the cooling meter has not covered an interval yet", Goal::reason).into(),
                ..Proposal::clone(&step.proposal)
            });
        }
    }
}

impl Goal {
    fn reason(&self) -> &'static str {
        match self.cause {
            Cause::Measured => {
                "by what the cooling meter has shown so far, this takes the least energy at the present load and weather"
            }
            Cause::Trial => {
                "a trial step, to learn from the cooling meter whether this direction saves energy"
            }
            Cause::Parent => "it follows the supply that was chosen for its parent loop",
        }
    }
}

struct Search<'a> {
    input: &'a PlanningInput<'a>,
    model: &'a CoolingModel,
    warmest: &'a Warmest,
}

impl Search<'_> {
    fn goals(&self) -> BTreeMap<LoopId, Goal> {
        let (loops, mut goals) = (self.model.loops(), BTreeMap::new());
        let is_tuned = |&index: &usize| {
            self.warmest.contains_key(&loops[index].id) && self.model.latest().supplies[index].is_some()
        };
        let (mut towers, mut chillers): (Vec<_>, Vec<_>) =
            (0..loops.len()).rev().filter(is_tuned).partition(|&index| loops[index].is_condenser);
        // A chiller's best supply depends on its condenser water, so they are searched in pairs.
        while !towers.is_empty() || !chillers.is_empty() {
            let group = Vec::from_iter(chillers.pop().into_iter().chain(towers.pop()));
            self.choose_together(&group, &mut goals);
        }
        goals
    }

    /// `group` has indices of the model's loops.
    fn choose_together(&self, group: &[usize], goals: &mut BTreeMap<LoopId, Goal>) {
        let (model, loops, savings) = (self.model, self.model.loops(), self.model.savings());
        let mut candidates = vec![model.latest().clone()];
        for &index in group {
            let supplies = self.supplies_to_compare(index);
            let vary = |base: &Conditions| {
                Vec::from_iter(supplies.iter().map(|&supply| with_supply(base, index, supply)))
            };
            candidates = candidates.iter().flat_map(vary).collect();
        }
        let leakages = Vec::from_iter(group.iter().map(|&index| self.leakage_below(loops[index].id)));
        let leakage = |conditions: &Conditions| {
            let each = group.iter().zip(&leakages).flat_map(|(&index, below)| {
                let supply = conditions.supplies[index].unwrap_or(0.0);
                below
                    .iter()
                    .map(move |each| each.watts_per_kelvin * each.coldest.max(supply + each.total_approach))
            });
            each.sum::<f64>()
        };
        let (usual, present_leakage) = (model.usual_power(), leakage(model.latest()));
        let ramp = (model.experience().as_seconds() / FULL_OPTIMISM_AFTER.as_seconds()).min(1.0);
        let optimism = ramp * OPTIMISM;
        let judged = candidates.into_iter().map(|conditions| {
            let saving = savings(&conditions);
            let gain = saving.mean + present_leakage - leakage(&conditions);
            let exploration_bonus = (optimism * saving.deviation - NEGLIGIBLE_UNCERTAINTY * usual).max(0.0);
            (gain + exploration_bonus, gain > 2.0 * saving.deviation, conditions)
        });
        let best = judged.max_by(|a, b| a.0.total_cmp(&b.0)).filter(|best| best.0 > NEGLIGIBLE_GAIN * usual);

        let (mut reached, mut setpoints) = (model.latest().clone(), Vec::new());
        for &index in group {
            let (id, latest) = (loops[index].id, model.latest().supplies[index].unwrap_or(0.0));
            let Some(present) = self.input.present(SupplyTemp, id.into()) else { continue };
            let Some((is_proven, wanted)) =
                best.as_ref().and_then(|best| Some((best.1, best.2.supplies[index]?)))
            else {
                setpoints.push((id, present));
                continue;
            };
            let start = present.max(model.coldest(index));
            let supply =
                if is_proven { wanted } else { wanted.clamp(start - TRIAL_STEP, start + TRIAL_STEP) };
            let is_at_full_speed = supply <= model.coldest(index);
            let setpoint =
                if is_at_full_speed { present.min((supply - BELOW_REACH).floor()) } else { supply };
            setpoints.push((id, setpoint.clamp(loops[index].min, loops[index].max)));
            reached = with_supply(&reached, index, if supply == start { latest } else { supply });
        }
        let cause = if best.is_none_or(|best| best.1) { Cause::Measured } else { Cause::Trial };
        let mut saving = Some(savings(&reached));
        for (id, celsius) in setpoints {
            let moves = self.input.present(SupplyTemp, id.into()) != Some(celsius);
            goals.insert(id, Goal { celsius, saving: saving.take_if(|_| moves), cause });
            self.set_childrens_goals(id, celsius, goals);
        }
    }

    fn supplies_to_compare(&self, index: usize) -> Vec<f64> {
        let (each, site) = (&self.model.loops()[index], self.input.site());
        // A child that is not tuned keeps its supply, which this loop must be cold enough for.
        let fixed_children = site[each.id].children.iter().filter(|child| !self.warmest.contains_key(child));
        let needs = fixed_children.filter_map(|&child| {
            Some(self.input.value(Signal::SupplyTemp.of(child))? - site[child].approach.0)
        });
        let coldest = self.coldest(each.id);
        let warmest = needs.fold(self.warmest[&each.id].min(each.max), f64::min).max(coldest);
        let spacing =
            (GRID * if each.is_condenser { 2.0 } else { 1.0 }).max((warmest - coldest) / MAX_CANDIDATES);
        let steps = (0..=((warmest - coldest) / spacing).ceil() as u32)
            .map(|step| coldest + spacing * f64::from(step));
        let mut supplies =
            Vec::from_iter(steps.map(|supply| supply.min(warmest).max(self.model.coldest(index))));
        supplies.dedup();
        supplies
    }

    /// The coldest setpoint that the site file and the dew point allow a loop.
    fn coldest(&self, id: LoopId) -> f64 {
        let cooling = &self.input.site()[id];
        let dew_floor = self.input.dew_floor().filter(|_| cooling.can_condense()).map(|floor| floor.0.ceil());
        let range = cooling.supply_temp.to_f64();
        range.min.or(range.safe).into_iter().chain(dew_floor).fold(f64::MIN, f64::max)
    }

    /// The leakage of the GPUs on a loop and on each tuned loop below it.
    fn leakage_below(&self, id: LoopId) -> Vec<Leakage> {
        let own = Leakage {
            watts_per_kelvin: self.input.leakage_per_kelvin(id),
            total_approach: 0.0,
            coldest: self.coldest(id),
        };
        let below = self.tuned_children(id).flat_map(|child| {
            let approach = self.input.site()[child].approach.0;
            self.leakage_below(child)
                .into_iter()
                .map(move |each| Leakage { total_approach: each.total_approach + approach, ..each })
        });
        below.chain([own]).collect()
    }

    fn tuned_children(&self, id: LoopId) -> impl Iterator<Item = LoopId> {
        self.input.site()[id].children.iter().copied().filter(|child| self.warmest.contains_key(child))
    }

    /// Each child goes as cold as its parent allows, since colder GPUs leak less, unless the meter shows that a warmer one
    /// saves more.
    fn set_childrens_goals(&self, parent: LoopId, parents_goal: f64, goals: &mut BTreeMap<LoopId, Goal>) {
        for child in self.tuned_children(parent) {
            let needed = (parents_goal + self.input.site()[child].approach.0).max(self.coldest(child));
            let present = self.input.present(SupplyTemp, Entity::from(child)).unwrap_or(needed);
            let step = if self.do_warmer_children_pay() { TRIAL_STEP } else { -TRIAL_STEP };
            // Without GPUs, nothing is known to gain from a colder supply.
            let has_gain =
                step > 0.0 || self.leakage_below(child).iter().any(|each| each.watts_per_kelvin > 0.0);
            let celsius = needed.max(if has_gain { present + step } else { present });
            goals.insert(child, Goal { celsius, saving: None, cause: Cause::Parent });
            self.set_childrens_goals(child, celsius, goals);
        }
    }

    fn do_warmer_children_pay(&self) -> bool {
        let latest = self.model.latest();
        let saving =
            self.model.savings()(&Conditions { above_parents: latest.above_parents + 1.0, ..latest.clone() });
        let children = self.warmest.keys().filter(|&&id| self.input.site()[id].parent.is_some());
        saving.range().low > children.map(|&id| self.input.leakage_per_kelvin(id)).sum()
    }
}

/// What the GPUs on one loop leak.
#[derive(Clone, Copy)]
struct Leakage {
    watts_per_kelvin: f64,
    /// How much warmer the loop is than the one whose supply is being chosen.
    total_approach: f64,
    coldest: f64,
}

fn with_supply(conditions: &Conditions, index: usize, supply: f64) -> Conditions {
    let mut changed = conditions.clone();
    changed.supplies[index] = Some(supply);
    changed
}
