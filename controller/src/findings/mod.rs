//! The findings of all policies taken together, with each watt counted once.

pub(crate) mod limits;
pub(crate) mod links;

use unstrand_model::entity::Entity;
use unstrand_model::report::Finding;

use crate::policy::Policies;
use crate::state::State;

pub(crate) fn open_findings(state: &State, policies: &Policies) -> Vec<Finding> {
    let location = |entity: Entity| {
        let job = if let Entity::Job(id) = entity { state.jobs().get(id) } else { None };
        (entity, job.map_or(Vec::new(), |job| state.site().racks_of(job).into_iter().collect()))
    };
    let open = policies
        .verdicts()
        .flat_map(|(_, entity, verdict)| verdict.open.iter().map(move |each| (each, entity)));
    let (mut findings, locations): (Vec<_>, Vec<_>) =
        open.map(|(each, entity)| (each.clone(), location(entity))).unzip();
    links::count_once(&mut findings, |finding| finding.stranded_watts);
    let (room, places) = state.room();
    limits::limit_stranded(&mut findings, &locations, &room, places);
    limits::limit_wasted(&mut findings, &locations, |id| state.value(id));
    findings
}
