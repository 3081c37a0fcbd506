//! Why a policy does or does not fire on an entity. These field names are public JSON: add, but never rename.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use unstrand_model::entity::{Entity, EntityKind};
use unstrand_model::problem::suggest;
use unstrand_model::report::Evidence;
use unstrand_model::time::{Span, Time};
use unstrand_model::version::Version;

use super::call::{Call, RaisedFinding};
use super::script::CallOutcome;
use super::trace::{self, Trace};
use super::{Policies, Verdict, abstain_during_holds};
use crate::state::State;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Why {
    pub policy: String,
    pub policy_version: Version,
    pub entity: String,
    pub time: Time,
    pub outcome: WhyOutcome,
    pub summary: String,
    pub reads: Vec<Evidence>,
    /// The lines on which something was read or decided.
    pub steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum WhyOutcome {
    Fires,
    /// It sees a pattern that has not yet lasted its `hold`.
    Holds,
    Silent,
    Abstains,
    Fails,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Step {
    pub line: usize,
    pub source: String,
    pub notes: Vec<String>,
}

impl Policies {
    /// Traces one hook call on the current readings, without changing any finding or proposal.
    pub fn why(&self, name: &str, entity: &str) -> Result<Why, String> {
        let mut policies = self.all().filter(|(_, policy)| !policy.is_removed());
        let Some((name, policy)) = policies.find(|(its, _)| its.eq_ignore_ascii_case(name)) else {
            let names = self.all().filter(|(_, policy)| !policy.is_removed()).map(|(name, _)| &**name);
            return Err(format!("no policy is called `{name}`; {}", suggest(name, names)));
        };
        let Some(script) = &policy.script else {
            let errors: Vec<_> = policy.load_errors.iter().map(|error| error.one_line()).collect();
            return Err(format!("{name} does not run: {}", errors.join("; ")));
        };
        let subject = find(&self.context.state.borrow(), entity, &script.kinds().collect::<Vec<_>>())?;

        self.context.trace.replace(Some(Trace::default()));
        let tracer = self.tracer.get_or_init(|| trace::engine(&self.context));
        let mut run = script.begin(&self.context.state.borrow(), |each| each == subject);
        script.advance(&mut run, tracer, &self.context, u64::MAX);
        let mut outcomes = run.outcomes;
        let trace = self.context.trace.take().unwrap_or_default();
        self.context.missed_windows.take();

        let state = self.context.state.borrow();
        let stop_reason = outcomes.first().and_then(|(_, call_outcome)| match call_outcome {
            CallOutcome::Finished(_) => None,
            CallOutcome::Abstained(_) => Some("so it abstains here".into()),
            CallOutcome::Failed { .. } => Some("it fails here".into()),
        });
        abstain_during_holds(&state, &mut outcomes);
        let (verdict, mut reads) = (policy.verdicts.by_entity.get(&subject), Vec::new());
        let (outcome, mut summary) = match outcomes.pop().ok_or("the entity is gone")?.1 {
            CallOutcome::Finished(call) => {
                reads.extend(call.reads.iter().map(|read| read.evidence(&state)));
                conclusion(&call, verdict, state.now())
            }
            CallOutcome::Abstained(need) => {
                (WhyOutcome::Abstains, format!("It abstains, since it needs {}; {}.", need.name, need.why))
            }
            CallOutcome::Failed { error, .. } => {
                (WhyOutcome::Fails, format!("It fails: {}.", error.one_line()))
            }
        };
        if outcome != WhyOutcome::Fires && verdict.is_some_and(|verdict| !verdict.open.is_empty()) {
            summary += " Its earlier finding stands until a run finishes without it.";
        }
        Ok(Why {
            policy: name.to_string(),
            policy_version: script.version.clone(),
            entity: entity.into(),
            time: state.now(),
            outcome,
            summary,
            reads,
            steps: trace.steps(&script.text, stop_reason),
        })
    }
}

fn find(state: &State, name: &str, kinds: &[EntityKind]) -> Result<Entity, String> {
    let mut jobs = state.jobs().iter().filter(|_| kinds.contains(&EntityKind::Job));
    let job = jobs.find(|(_, job)| job.id == name.strip_prefix("job/").unwrap_or(name));
    match (state.site().find(name, kinds), job) {
        (Err(_), Some((id, _))) => Ok(id.into()),
        (Err(_), None) if kinds.contains(&EntityKind::Job) && state.site().entity(name).is_none() => {
            Err(format!("no job that waits or runs has the id `{name}`, and nothing in the site file"))
        }
        (found, _) => found,
    }
}

fn conclusion(call: &Call, verdict: Option<&Verdict>, now: Time) -> (WhyOutcome, String) {
    let elapsed = |raised: &RaisedFinding| {
        let open = verdict.iter().flat_map(|verdict| &verdict.open).map(|each| (&each.pattern, each.since));
        let pending = verdict.iter().flat_map(|verdict| &verdict.pending).map(|each| (&each.0, each.1));
        open.chain(pending).find(|each| *each.0 == raised.pattern).map_or(Span::ZERO, |each| now - each.1)
    };
    let sentence = |raised: &RaisedFinding| match elapsed(raised) {
        elapsed if elapsed < raised.hold => {
            format!(
                "It sees {}, which must last for {} and has for {:.0} s.",
                raised.pattern,
                raised.hold,
                elapsed.as_seconds()
            )
        }
        _ => format!("It raises {}: {}.", raised.pattern, raised.message),
    };
    match &call.raised_findings[..] {
        [] if call.proposals.is_empty() => {
            (WhyOutcome::Silent, "It raises no finding, and proposes nothing.".into())
        }
        [] => (WhyOutcome::Silent, "It raises no finding, but makes a proposal.".into()),
        raised_findings => (
            if raised_findings.iter().any(|raised| elapsed(raised) >= raised.hold) {
                WhyOutcome::Fires
            } else {
                WhyOutcome::Holds
            },
            raised_findings.iter().map(sentence).collect::<Vec<_>>().join(" "),
        ),
    }
}
