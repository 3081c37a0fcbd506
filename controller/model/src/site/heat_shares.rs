//! Which cooling loops take a rack's heat.

use std::collections::BTreeMap;

use super::Site;
use crate::entity::{LoopId, RackId};

impl Site {
    /// The air loop of a rack whose GPUs another loop cools.
    pub fn second_loop(&self, rack: RackId) -> Option<LoopId> {
        self[rack].air_loop.filter(|_| self[rack].cooling_loop.is_some())
    }

    /// Each loop that carries heat from a rack on `cooling` and `air`, with its share of that heat. If there
    /// is an `air` loop, the fraction `to_liquid` goes to `cooling` and the rest to `air`.
    pub fn heat_shares(
        &self,
        cooling: Option<LoopId>,
        air: Option<LoopId>,
        to_liquid: f64,
    ) -> BTreeMap<LoopId, f64> {
        let mut shares = BTreeMap::new();
        for (first, share) in [(cooling, if air.is_some() { to_liquid } else { 1.0 }), (air, 1.0 - to_liquid)]
        {
            self.loops_upstream(first).for_each(|id| *shares.entry(id).or_default() += share);
        }
        shares.retain(|_, share| *share > 0.0);
        shares
    }
}
