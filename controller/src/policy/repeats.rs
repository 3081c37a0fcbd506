//! Caches each entity's last hook call, so that an assessment skips the calls whose inputs have not changed.
//!
//! A hook has no memory, so it ends in the same way whenever all that it asks of the state gets the same answers.

use smallvec::SmallVec;
use unstrand_model::entity::{Entity, EntityKind};
use unstrand_model::reading::Quality;
use unstrand_model::signal::SignalId;
use unstrand_model::time::Span;

use super::script::CallOutcome;
use crate::lists::grown_to;
use crate::state::{State, Statistic, WindowGap};

/// A call that asks more than this is unlikely to get all the same answers again.
const MAX_QUESTIONS: usize = 8;

#[derive(Clone, Copy)]
pub(super) enum Question {
    IsMapped(SignalId),
    IsKnown(SignalId),
    Now(SignalId),
    Statistic(SignalId, Statistic, Span),
}

/// Yes is 1, and no is 0.
pub(super) type Answer = Result<f64, WindowGap>;

impl Question {
    #[inline]
    pub fn ask(self, state: &State) -> Answer {
        match self {
            Self::IsMapped(id) => Ok(state.is_mapped(id).into()),
            Self::IsKnown(id) => Ok((state.reading(id).quality() == Quality::Good).into()),
            Self::Now(id) => state.value(id).ok_or_else(|| WindowGap::NotGood(state.reading(id).quality())),
            Self::Statistic(id, statistic, span) => state.statistic(id, statistic, span),
        }
    }
}

/// What one call has asked.
#[derive(Default)]
pub(super) struct Questions {
    asked: SmallVec<[(Question, Answer); 2]>,
    /// Whether the call also depends on something that is not listed.
    pub is_incomplete: bool,
}

impl Questions {
    pub fn add(&mut self, question: Question, answer: Answer) {
        self.is_incomplete |= self.asked.len() == MAX_QUESTIONS;
        if !self.is_incomplete {
            self.asked.push((question, answer));
        }
    }
}

pub(super) enum Repeat<'a> {
    /// Recording the outcome again would change no verdict.
    ChangesNothing,
    Outcome(&'a CallOutcome),
}

/// One policy's last call for each entity, by kind and index.
#[derive(Default)]
pub(super) struct LastCalls([Vec<Option<(Questions, CallOutcome)>>; EntityKind::ALL.len()]);

impl LastCalls {
    /// How a call for the entity would end now, if that is known.
    pub fn repeat(&self, entity: Entity, state: &State) -> Option<Repeat<'_>> {
        let (questions, outcome) = self.0[entity.kind() as usize].get(entity.index())?.as_ref()?;
        questions.asked.iter().all(|(question, answer)| question.ask(state) == *answer).then(|| match outcome
        {
            CallOutcome::Abstained(_) => Repeat::ChangesNothing,
            // The time for which a hook passes an entity matters only if it may come to judge that entity.
            CallOutcome::Finished(call)
                if call.is_empty()
                    && questions.asked.iter().all(|asked| matches!(asked.0, Question::IsMapped(_))) =>
            {
                Repeat::ChangesNothing
            }
            outcome => Repeat::Outcome(outcome),
        })
    }

    pub fn keep(&mut self, entity: Entity, questions: Questions, outcome: &CallOutcome) {
        let is_repeatable = !questions.is_incomplete && !matches!(outcome, CallOutcome::Failed { .. });
        *grown_to(&mut self.0[entity.kind() as usize], entity.index()) =
            is_repeatable.then(|| (questions, outcome.clone()));
    }

    pub fn forget(&mut self, entity: Entity) {
        self.0[entity.kind() as usize].get_mut(entity.index()).map(Option::take);
    }
}
