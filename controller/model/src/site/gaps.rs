//! What the site file leaves out, and what the controller cannot evaluate as a result.

use indexmap::IndexMap;

use super::{ActionKind, CoolingLoop, Medium, Site};
use crate::entity::{Entity, FeedId};
use crate::signal::{Signal, SignalId};

impl Site {
    /// Each gap's consequence, with the entities that it concerns.
    pub fn gaps(&self, is_mapped: impl Fn(SignalId) -> bool) -> IndexMap<&'static str, Vec<&str>> {
        let mut gaps: IndexMap<_, Vec<_>> = IndexMap::new();
        let mut note = |entity: Entity, applies: bool, consequence: &'static str| {
            if applies {
                gaps.entry(consequence).or_default().push(self.name_of(entity));
            }
        };
        let has =
            |entity: Entity, signals: &[Signal]| signals.iter().all(|signal| is_mapped(signal.of(entity)));

        let site = Entity::Site;
        note(
            site,
            !has(site, &[Signal::Power, Signal::ItPower]),
            "no `power` or no `it_power` point, so PUE is not measured",
        );
        note(
            site,
            self.contracted_power.is_none(),
            "no `contracted_power`, so its unused share is not measured",
        );
        let can_condense = self.cooling_loops.iter().any(CoolingLoop::can_condense);
        let has_dew_point = has(site, &[Signal::DewPoint]) || has(site, &[Signal::AirTemp, Signal::Humidity]);
        note(
            site,
            can_condense && !has_dew_point,
            "no `dew_point` point, so no rack's liquid is recommended below its safe temperature",
        );

        let is_metered = |id: FeedId| {
            let currents = &Signal::PHASE_CURRENTS[..usize::from(self[id].phases)];
            has(id.into(), &[Signal::Power]) || (self[id].phase_limit.is_some() && has(id.into(), currents))
        };
        for id in self.feed_ids() {
            let (feed, entity) = (&self[id], id.into());
            note(
                entity,
                !self.upstream(id).any(is_metered) && feed.other_load.is_none(),
                "no `power` point on it or above it and no `other_load`, so headroom is unknown on it, its partners and all below it",
            );
            note(
                entity,
                feed.limits_current && feed.phase_limit.is_none() && feed.power_factor.is_none(),
                "a `limit` in kVA and no `power_factor`, so each kVA counts as a kW, which may be too much",
            );
            note(
                entity,
                feed.phases == 1
                    && feed.phase.is_none()
                    && feed.parent.is_some_and(|parent| {
                        self[parent].phases == 3 && !has(parent.into(), &Signal::PHASE_CURRENTS)
                    }),
                "no `phase`, so its load counts as spread over the three phases above it",
            );
            note(
                entity,
                feed.parent.is_some()
                    && feed.has_nothing_listed()
                    && feed.other_load.is_none()
                    && !self.racks.is_empty(),
                "no racks and no `other_load`, so for caps and guaranteed racks it counts as drawing its whole limit",
            );
            note(
                entity,
                feed.is_catcher && feed.racks.is_empty(),
                "a catcher that is in no rack's `feeds`, so it backs up nothing",
            );
        }
        for id in self.loop_ids() {
            let (cooling, entity) = (&self[id], id.into());
            note(
                entity,
                !has(entity, &[Signal::SupplyTemp]) || cooling.supply_temp.max.is_none(),
                "no `supply_temp` point or no `supply_temp.max`, so its temperature is not judged",
            );
            let has_meter = has(Entity::Site, &[Signal::CoolingPower, Signal::ItPower])
                || has(Entity::Site, &[Signal::Power, Signal::ItPower]);
            let is_acted_on =
                self.consent(ActionKind::SupplyTemp, entity).is_some() && cooling.parent.is_none();
            let can_be_tuned =
                has_meter && has(entity, &[Signal::SupplyTemp]) && cooling.supply_temp.max.is_some();
            note(
                entity,
                is_acted_on && cooling.is_condenser && !can_be_tuned,
                "the built-in policies move a condenser loop only with its `supply_temp` point and `max`, `site.cooling_power` and `site.it_power`",
            );
            note(
                entity,
                is_acted_on && !cooling.is_condenser && !has_meter,
                "no meter checks what its supply temperature saves; map `site.cooling_power` and `site.it_power`",
            );
            note(
                entity,
                is_acted_on && can_be_tuned && !has(site, &[Signal::WetBulb]),
                "no `site.wet_bulb` point, so the weather hides much of what its supply temperature saves",
            );
            note(
                entity,
                is_acted_on
                    && !cooling.is_condenser
                    && cooling.racks.is_empty()
                    && cooling.children.is_empty(),
                "cools no listed rack or loop, so only its range bounds it; if it is tower water, add `condenser: true`",
            );
            if cooling.is_condenser {
                continue;
            }
            let has_heat = has(entity, &[Signal::SupplyTemp, Signal::ReturnTemp, Signal::Flow]);
            note(
                entity,
                !has_heat,
                "lacks a `supply_temp`, `return_temp` or `flow` point, so its heat and flow are not judged",
            );
            let may_trim = cooling.medium == Medium::Liquid && cooling.children.is_empty();
            note(
                entity,
                has_heat && may_trim && cooling.flow.min.is_none(),
                "no `flow.min`, so less flow is never recommended",
            );
        }
        for id in self.rack_ids() {
            let rack = &self[id];
            note(
                id.into(),
                rack.feeds.is_empty(),
                "no `feeds`, so its GPUs' caps are never raised, and no redundant feed is judged to have spare watts",
            );
            note(
                id.into(),
                !rack.feeds.is_empty() && rack.nodes.is_empty() && rack.other_load.is_none(),
                "no nodes and no `other_load`, so its load is unknown and no cap on its feeds is raised",
            );
        }
        for id in self.node_ids() {
            let node = &self[id];
            note(
                id.into(),
                node.overhead.is_none(),
                "no `overhead`, so its load is unknown and no cap on its feeds is raised",
            );
            let Some(&gpu) = node.gpus.first() else { continue };
            note(
                id.into(),
                node.gpu_temp.max.is_some_and(|max| max.0 < 40.0),
                "a `gpu_temp.max` below 40 °C leaves no margin to judge; check its unit",
            );
            let has_bounds = node.gpu_cap.min.and(node.gpu_cap.max).is_some()
                || has(gpu.into(), &[Signal::PowerCapMin, Signal::PowerCapMax]);
            note(id.into(), !has_bounds, "no `gpu_cap` min and max, so no cap is recommended");
            let has_margin = node.gpu_temp.max.is_some() && has(gpu.into(), &[Signal::Temp, Signal::Power]);
            note(
                id.into(),
                !has_margin,
                "no `gpu_temp.max`, or no GPU `temp` and `power` points, so less cooling is never recommended on its loop",
            );
        }
        gaps
    }
}
