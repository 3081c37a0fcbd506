//! One policy's standing proposals. Each hook that has a say in a target keeps its own.

use std::rc::Rc;
use std::sync::Arc;

use smallvec::SmallVec;
use unstrand_model::entity::Entity;
use unstrand_model::journal::Actor;
use unstrand_model::site::ActionKind;
use unstrand_model::version::Version;

use crate::by_target::ByTarget;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    Policy(Arc<str>),
    /// The guard adds the values that need checking though no policy has proposed anything for them.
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

/// One call's targets share it, as far as they are asked the same.
#[derive(Clone, Debug, PartialEq)]
pub struct Proposal {
    pub origin: Origin,
    /// `None` once its author could no longer judge: the value then falls back to safe.
    pub value: Option<f64>,
    /// The watts won if the value is reached.
    pub gain: Option<f64>,
    pub reason: Arc<str>,
    /// The entity whose hook proposed it, while that exists.
    pub author: Option<Entity>,
    /// Of the policy, when it proposed this.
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
    /// Of two from the same author for one target, the safer stays.
    pub fn add(&mut self, kind: ActionKind, target: Entity, proposal: Rc<Proposal>) {
        let Some(standing) = self.0.get_mut((kind, target)) else {
            return self.0.insert((kind, target), [proposal].into());
        };
        match standing.last_mut().filter(|earlier| earlier.author == proposal.author) {
            Some(earlier)
                if proposal.value.zip(earlier.value).is_some_and(|(new, old)| kind.relaxes(new, old)) =>
            {
                *earlier = proposal
            }
            Some(_) => {}
            None => standing.push(proposal),
        }
    }

    /// Takes a run's proposals, which replace earlier ones for the same targets. An author that
    /// `cannot_judge` has its own withdrawn but not replaced, or missing data would loosen something.
    pub(super) fn renew(&mut self, fresh: Self, cannot_judge: impl Fn(Entity) -> bool) {
        let is_blind = |proposal: &Proposal| proposal.author.is_some_and(&cannot_judge);
        self.change(|proposal| {
            (proposal.value.is_some() && is_blind(proposal)).then(|| proposal.withdrawn())
        });
        for (target, proposals) in fresh.0.into_entries() {
            match self.0.get_mut(target) {
                Some(standing) => {
                    standing.retain(|proposal| proposal.value.is_none() && is_blind(proposal));
                    standing.extend(proposals);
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

    /// Neighbours that shared a proposal share what becomes of it.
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
