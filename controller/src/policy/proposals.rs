//! One policy's standing proposals. Each hook that has a say in a target keeps its own.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::entity::Entity;
use crate::site::ActionKind;
use crate::version::Version;

#[derive(Clone, Debug, PartialEq)]
pub struct Proposal {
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
    pub(crate) fn withdraw(&mut self) {
        if self.value.take().is_some() {
            self.reason = "falling back to safe, as the policy no longer judges it".into();
        }
    }
}

#[derive(Debug, Default)]
pub struct Proposals(BTreeMap<(ActionKind, Entity), Vec<Proposal>>);

impl Proposals {
    /// Of two from the same author for one target, the safer stays.
    pub fn add(&mut self, kind: ActionKind, target: Entity, proposal: Proposal) {
        let standing = self.0.entry((kind, target)).or_default();
        match standing.last_mut().filter(|earlier| earlier.author == proposal.author) {
            Some(earlier)
                if proposal.value.zip(earlier.value).is_some_and(|(new, old)| kind.loosens(new, old)) =>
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
        self.0.values_mut().flatten().filter(|proposal| is_blind(proposal)).for_each(Proposal::withdraw);
        for (key, proposals) in fresh.0 {
            let standing = self.0.entry(key).or_default();
            standing.retain(is_blind);
            standing.extend(proposals);
        }
    }

    pub(super) fn orphan(&mut self, is_gone: impl Fn(Entity) -> bool) {
        for proposal in self.0.values_mut().flatten().filter(|proposal| proposal.author.is_some_and(&is_gone))
        {
            proposal.withdraw();
            proposal.author = None;
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (ActionKind, Entity, &Proposal)> {
        self.0.iter().flat_map(|(&(kind, target), proposals)| {
            proposals.iter().map(move |proposal| (kind, target, proposal))
        })
    }
}
