//! Sums up a whole period: one finding per pattern and entity, and each signal's statistics.

mod calls;
mod energy;
mod period;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::Serialize;

use self::calls::Calls;
use self::energy::Energy;
use self::period::Period;
use crate::Controller;
use crate::entity::Entity;
use crate::input::Inputs;
use crate::policy::PolicyFile;
use crate::report::{self, MeterMismatch, Report};
use crate::signal::{Signal, SignalId};
use crate::site::Site;
use crate::state::{MismatchKind, Summary};
use crate::time::{Span, Time};

/// However long the period, every policy runs at least this often in it, if its `EVERY` allows.
const LEAST_RUNS: i64 = 360;

#[derive(Clone, Debug, Serialize)]
pub struct Assessment {
    pub start: Option<Time>,
    pub end: Option<Time>,
    pub signals: IndexMap<String, Summary>,
    /// Its recommendations are those that stand at the end of the period.
    #[serde(flatten)]
    pub report: Report,
    pub pue: Option<f64>,
    pub psci: Psci,
    /// Whether any policy came to a judgement, or at least none was kept from one.
    #[serde(skip)]
    pub could_judge: bool,
}

/// The stranded capacity index and its parts. `None` is "not measured".
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Psci {
    pub total: Option<f64>,
    pub facility: Option<f64>,
    pub it: Option<f64>,
    pub workload: Option<f64>,
}

/// Feeds a controller, and keeps the books of the period.
pub struct Assessor {
    controller: Controller,
    start: Option<Time>,
    last_tick: Option<Time>,
    /// By policy, and entity with its name, since a job's slot passes to other jobs.
    calls: BTreeMap<(Arc<str>, Entity, String), Calls>,
    mismatches: IndexMap<(Entity, MismatchKind), MeterMismatch>,
    energy: Energy,
}

impl Assessor {
    pub fn new(site: Arc<Site>, policies: &[PolicyFile], points: impl IntoIterator<Item = SignalId>) -> Self {
        let mut controller = Controller::new(site, policies);
        points.into_iter().for_each(|point| controller.state_mut().expect(point));
        controller.state_mut().keep_summaries();
        Self {
            controller,
            start: None,
            last_tick: None,
            calls: BTreeMap::new(),
            mismatches: IndexMap::new(),
            energy: Energy::default(),
        }
    }

    /// Says how long the period will be, so that policies that allow it run less often in a long one.
    pub fn expect_length(&mut self, length: Span) {
        self.controller.thin_runs(Span(length.0 / LEAST_RUNS));
    }

    /// Takes the inputs of one moment. Moments come in order, and need not be evenly spaced.
    pub fn observe(&mut self, inputs: &Inputs, now: Time) {
        self.start.get_or_insert(now);
        self.controller.observe(inputs, now);
        let state = self.controller.state();
        self.energy.advance(
            now,
            [Signal::Power, Signal::ItPower].map(|signal| state.reading(signal.of(Entity::Site))),
        );
        for mismatch in state.mismatches() {
            self.mismatches.entry((mismatch.entity, mismatch.kind)).or_insert_with(|| MeterMismatch {
                entity: state.name_of(mismatch.entity).into(),
                message: format!("at {now}, {}", mismatch.describe(&state)),
            });
        }
        let is_due = self.last_tick.is_none_or(|last| now - last >= state.site().tick);
        drop(state);
        if is_due {
            self.last_tick = Some(now);
            self.controller.tick();
            self.note_verdicts();
        }
    }

    fn note_verdicts(&mut self) {
        let state = self.controller.state();
        for (policy, entity, verdict) in
            self.controller.verdicts().filter(|(.., verdict)| verdict.called == Some(state.now()))
        {
            self.calls
                .entry((policy.clone(), entity, state.name_of(entity).into()))
                .or_default()
                .note(verdict);
        }
    }

    pub fn finish(mut self) -> Assessment {
        // The last readings must be judged too, though no policy may be due.
        if self.start.is_some() {
            self.controller.tick_all();
            self.note_verdicts();
        }
        let state = self.controller.state();
        let summaries: IndexMap<_, _> = state.summaries().collect();

        let unjudged = self
            .calls
            .iter()
            .filter(|(_, calls)| calls.judged == 0)
            .filter_map(|(key, calls)| Some((key, calls.last_abstention.as_ref()?)));
        let failed = self.calls.iter().filter_map(|(key, calls)| Some((key, calls.first_failure.as_ref()?)));
        let outcomes =
            unjudged.chain(failed).map(|((policy, entity, _), outcome)| (&**policy, *entity, outcome));
        let (abstained, failures) = report::group_outcomes(&state, outcomes);
        let length = state.now() - self.start.unwrap_or(state.now());
        let period = Period { site: state.site(), length, summaries: &summaries };
        let mut findings = IndexMap::new();
        for finding in self.calls.values().flat_map(|calls| calls.findings(&period)) {
            findings.entry((finding.pattern.clone(), finding.entity.clone())).or_insert(finding);
        }
        let report = Report {
            findings: findings.into_values().collect(),
            abstained,
            policy_errors: self.controller.load_errors().chain(failures).collect(),
            mismatches: self.mismatches.into_values().collect(),
            ..self.controller.report()
        };

        let was_unhindered = report.abstained.is_empty() && report.policy_errors.is_empty();
        let peak = summaries.get(&Signal::ItPower.of(Entity::Site)).map(|power| power.max);
        let facility = peak
            .zip(state.site().contracted_power)
            .map(|(peak, contracted)| 1.0 - (peak / contracted.0).min(1.0));
        Assessment {
            start: self.start,
            end: self.start.map(|_| state.now()),
            signals: summaries.into_iter().map(|(id, summary)| (state.signal_name(id), summary)).collect(),
            could_judge: self
                .calls
                .values()
                .any(|calls| calls.judged > 0 || (calls.passed && was_unhindered)),
            report,
            pue: self.energy.pue(),
            psci: Psci { facility, ..Psci::default() },
        }
    }
}
