//! One policy's current proposals. A target has a separate proposal from each entity whose hook made one.

use std::rc::Rc;
use std::sync::Arc;

use smallvec::SmallVec;
use unstrand_model::entity::Entity;
use unstrand_model::journal::Actor;
use unstrand_model::report::SavingRange;
use unstrand_model::site::ActionKind;
use unstrand_model::version::Version;

use crate::by_target::ByTarget;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    Policy(Arc<str>),
    /// The guard added this value, because it needs checking although no policy has proposed it.
    Guard,
}

impl Origin {
    pub fn name(&self) -> &str {
        match self {
            Self::Policy(name) => name,
            Self::Guard => "guard",
        }
    }
}

/// A proposed value. Consecutive targets of one call share a `Proposal` if their value and gain are equal.
#[derive(Clone, Debug, PartialEq)]
pub struct Proposal {
    pub origin: Origin,
    /// `None` once the author's hook can no longer judge. The target then falls back to its safe value.
    pub value: Option<f64>,
    /// The watts gained if the value is reached.
    pub gain: Option<f64>,
    pub gain_range: Option<SavingRange>,
    /// Whether the value of least energy is wanted. For a supply, `value` is then its upper bound. For a flow, it is what
    /// holds while that value is not known.
    pub is_tuned: bool,
    pub reason: Arc<str>,
    /// The entity whose hook made the proposal, or `None` once that entity is gone.
    pub author: Option<Entity>,
    /// The version of the policy that made the proposal.
    pub version: Option<Version>,
}

impl Proposal {
    pub(crate) fn actor<'a>(&'a self, approved_by: Option<&'a str>) -> Actor<'a> {
        Actor::Policy { name: self.origin.name(), version: self.version.as_ref(), approved_by }
    }

    pub(crate) fn withdrawn(&self) -> Self {
        let reason = self.value.map_or(self.reason.clone(), |_| {
            "falling back to safe, as the policy no longer judges it".into()
        });
        Self { value: None, reason, ..self.clone() }
    }
}

#[derive(Debug, Default)]
pub struct Proposals(ByTarget<SmallVec<[Rc<Proposal>; 1]>>);

impl Proposals {
    /// If one author makes two proposals for the same target, the safer one is kept.
    pub fn add(&mut self, kind: ActionKind, target: Entity, proposal: Rc<Proposal>) {
        let Some(existing) = self.0.get_mut((kind, target)) else {
            return self.0.insert((kind, target), [proposal].into());
        };
        match existing.last_mut().filter(|earlier| earlier.author == proposal.author) {
            Some(earlier)
                if proposal.value.zip(earlier.value).is_some_and(|(new, old)| kind.relaxes(new, old)) =>
            {
                *earlier = proposal
            }
            Some(_) => {}
            None => existing.push(proposal),
        }
    }

    /// Merges a run's proposals, which replace earlier ones for the same targets. The proposals of an author
    /// that `cannot_judge` are withdrawn but not replaced, so that missing data never relaxes a value.
    pub(super) fn renew(&mut self, fresh: Self, cannot_judge: impl Fn(Entity) -> bool) {
        let author_cannot_judge = |proposal: &Proposal| proposal.author.is_some_and(&cannot_judge);
        self.change(|proposal| {
            (proposal.value.is_some() && author_cannot_judge(proposal)).then(|| proposal.withdrawn())
        });
        for (target, proposals) in fresh.0.into_entries() {
            match self.0.get_mut(target) {
                Some(existing) => {
                    existing.retain(|proposal| proposal.value.is_none() && author_cannot_judge(proposal));
                    existing.extend(proposals);
                }
                None => self.0.insert(target, proposals),
            }
        }
    }

    pub(super) fn orphan(&mut self, is_gone: impl Fn(Entity) -> bool) {
        self.change(|proposal| {
            proposal.author.is_some_and(&is_gone).then(|| Proposal { author: None, ..proposal.withdrawn() })
        });
    }

    /// Applies `changed` to each proposal. Adjacent targets that shared a proposal also share the result.
    fn change(&mut self, changed: impl Fn(&Proposal) -> Option<Proposal>) {
        let mut last: Option<(Rc<Proposal>, Option<Rc<Proposal>>)> = None;
        for proposal in self.0.values_mut().flatten() {
            last.take_if(|(before, _)| !Rc::ptr_eq(before, proposal));
            if let (_, Some(after)) =
                last.get_or_insert_with(|| (proposal.clone(), changed(proposal).map(Rc::new)))
            {
                *proposal = after.clone();
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (ActionKind, Entity, &Rc<Proposal>)> {
        self.0.iter().flat_map(|((kind, target), proposals)| {
            proposals.iter().map(move |proposal| (kind, target, proposal))
        })
    }
}
