//! Notices when GPUs are capped below the floor that the site promises them, for the alert and the audit log.

use std::collections::{BTreeMap, BTreeSet};

use unstrand_model::entity::NodeId;
use unstrand_model::journal::{Actor, AuditEntry, AuditEvent};
use unstrand_model::site::ActionKind::PowerCap;
use unstrand_model::status::AlertKind;

use super::alerts::Alerts;
use super::point::Purpose;
use super::writes::Writes;
use crate::plan::{LimitReason, Plan, PlanningInput};
use crate::solve::dead_band;

/// The limit on the nodes that one audit entry names.
const MAX_NAMED: usize = 1000;

/// By the index of each floor that is not kept, the nodes that are below it.
#[derive(Default)]
pub(super) struct YieldedFloors(BTreeMap<usize, BTreeSet<NodeId>>);

impl YieldedFloors {
    /// A floor yields when a limit or protection takes a cap below it. It is kept again once every cap is back.
    pub fn update(&mut self, input: &PlanningInput, plan: Option<&Plan>, writes: &mut Writes) {
        let site = input.site();
        if site.floors.is_empty() {
            return;
        }
        // Between ticks, only a write that is under way can be news.
        let indices =
            if plan.is_some() { (0..writes.points.len()).collect() } else { writes.points.active() };
        let (mut below, mut causes) = (BTreeMap::<_, BTreeSet<_>>::new(), BTreeMap::new());
        for point in indices.into_iter().map(|index| &writes.points[index]) {
            let Some(gpu) = point.actuator.capped_gpu() else { continue };
            let Some((floor, promised)) = input.floor_of(gpu) else { continue };
            // A cut that a stop or a hold causes is not recorded as the floor yielding.
            let is_ordered = input.is_ordered_to_safe(gpu.into());
            let is_below =
                |cap: Option<f64>| cap.is_some_and(|cap| cap < promised.0 - dead_band(PowerCap, cap));
            let planned = plan.and_then(|plan| plan.get(PowerCap, gpu)).filter(|step| is_below(step.to));
            let limit = planned.and_then(|step| step.limited_by).filter(|&limit| limit != LimitReason::Step);
            let cut = point
                .pending
                .filter(|write| write.purpose == Purpose::Protect && is_below(Some(write.value)));
            if (limit.is_some() || cut.is_some()) && !is_ordered {
                causes.entry(floor).or_insert_with(|| {
                    limit.map_or("the protection of a feed".into(), |limit| limit.describe(input, gpu.into()))
                });
            }
            if limit.is_some() || cut.is_some() || is_below(point.record.known) {
                below.entry(floor).or_default().insert(site[gpu].node);
            }
        }
        let mut audit = |event, nodes: &BTreeSet<NodeId>, why: String| {
            let targets = nodes.iter().take(MAX_NAMED).map(|&node| site[node].id.clone()).collect();
            writes.journal.add(AuditEntry::new(input.now(), event, Actor::Unstrand, targets, &why));
        };
        if plan.is_some() {
            for (floor, nodes) in self.0.extract_if(.., |floor, _| !below.contains_key(floor)) {
                audit(
                    AuditEvent::FloorRestored,
                    &nodes,
                    format!("{} is kept again", site.floors[floor].description),
                );
            }
        }
        for (floor, nodes) in below {
            match (self.0.get_mut(&floor), causes.get(&floor)) {
                (Some(known), _) if plan.is_some() => *known = nodes,
                (None, Some(cause)) => {
                    let why = format!("{} yields to {cause}", site.floors[floor].description);
                    audit(AuditEvent::FloorYielded, &nodes, why);
                    self.0.insert(floor, nodes);
                }
                _ => {}
            }
        }
    }

    pub fn raise_alerts(&self, site: &unstrand_model::site::Site, alerts: &mut Alerts) {
        for (&floor, nodes) in &self.0 {
            let message = format!(
                "its caps are below {}, which had to yield; `unstrand audit` says to what",
                site.floors[floor].description
            );
            nodes.iter().for_each(|&node| alerts.raise(AlertKind::Floor, node, &message));
        }
    }
}
