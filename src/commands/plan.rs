//! `unstrand plan`: the funnel's arithmetic, and the racks that still fit a site.

use std::path::Path;

use serde::Serialize;
use unstrand_controller::assessment::{Assessment, SetAside};
use unstrand_controller::capacity::{
    Factors, FunnelPlan, Question, RackKind, RackPlan, Size, WhatIf, udc_with_tenants,
};
use unstrand_model::problem::FileError;
use unstrand_model::report::MeterMismatch;

use crate::cli::{Plan, Selection};
use crate::failure::Failure;
use crate::output::Output;
use crate::replay::{Scope, replay};
use crate::setup::Setup;
use crate::show;

#[derive(Serialize)]
struct Answer {
    #[serde(flatten)]
    funnel: Option<FunnelPlan>,
    #[serde(skip_serializing_if = "Option::is_none")]
    racks: Option<RackPlan>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    what_if: Vec<WhatIf>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    set_aside: Vec<SetAside>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    mismatches: Vec<MeterMismatch>,
}

pub fn plan(options: &Plan, policy_folder: Option<&Path>, output: Output) -> Result<(), Failure> {
    let size = options.gpus.map(Size::Installed).or(options.need.map(Size::Needed));
    let funnel = size.map(|size| funnel(options, size)).transpose()?;
    let (racks, assessment) =
        options.site.as_deref().map(|site| racks(options, site, policy_folder)).transpose()?.unzip();
    let (set_aside, mismatches) =
        assessment.flatten().map(|each| (each.set_aside, each.report.mismatches)).unwrap_or_default();
    let what_if = racks.as_ref().map_or(Vec::new(), |plan| plan.what_if.clone());
    let answer = Answer { funnel, racks, what_if, set_aside, mismatches };
    Ok(output.result(&answer, || {
        let parts =
            answer.funnel.iter().map(show::plan::funnel).chain(answer.racks.iter().map(show::plan::racks));
        [
            parts.collect::<Vec<_>>().join("\n"),
            show::room::set_aside(&answer.set_aside),
            show::account::mismatches(&answer.mismatches),
        ]
        .concat()
    })?)
}

fn funnel(options: &Plan, size: Size) -> Result<FunnelPlan, Failure> {
    let by_tenants = |alpha: Option<f64>| Some(udc_with_tenants(options.tenants?, alpha?));
    let factors = Factors {
        ftr: options.ftr.unwrap_or(0.0),
        udc: options.udc.or(by_tenants(options.alpha)).unwrap_or(1.0),
        etr: options.etr.unwrap_or(1.0),
    };
    let better_udc = options.better_udc.or(by_tenants(options.better_alpha));
    let better = options.better_ftr.or(better_udc).or(options.better_etr).map(|_| Factors {
        ftr: options.better_ftr.unwrap_or(factors.ftr),
        udc: better_udc.unwrap_or(factors.udc),
        etr: options.better_etr.unwrap_or(factors.etr),
    });
    let (rental_price, rental_yield) = (options.price, options.rented_yield.unwrap_or(1.0));
    let question = Question { size, factors, better, rental_price, rental_yield, own_cost: options.cost };
    let hopeless = "these factors leave no yield, so no number of GPUs meets the need; check --ftr, --udc, --alpha and --etr";
    question.answer().ok_or_else(|| Failure::Usage(hopeless.into()))
}

fn racks(
    options: &Plan,
    path: &Path,
    policy_folder: Option<&Path>,
) -> Result<(RackPlan, Option<Assessment>), Failure> {
    let setup = Setup::open(path, policy_folder)?;
    let refuse = |why: String| FileError::new(path, None, why);
    let kind = match options.rack_power {
        Some(power) => RackKind { watts: power.0, like: None, medium: None, to_liquid: options.to_liquid },
        None => RackKind::like(&setup.site, options.like.as_deref().unwrap_or_default(), options.to_liquid)
            .map_err(refuse)?,
    };
    if setup.site.feeds.is_empty() {
        return Err(refuse("lists no feed to put a rack on; add `feeds`".into()).into());
    }
    let Selection { from, to, exclude } = &options.selection;
    let needs_history = options.add.is_some() || from.or(*to).is_some() || !exclude.is_empty();
    let assessment = (needs_history || setup.sources.exports().next().is_some())
        .then(|| replay(&setup, path, &options.selection, Some(&kind), Scope::Loads))
        .transpose()?;
    let history = assessment.as_ref().map(|assessment| &assessment.loads);
    let plan = RackPlan::new(&setup.site, kind, history, |_| options.add.unwrap_or(0));
    if options.add.is_some() && plan.what_if.len() < 2 {
        return Err(refuse(
            "has no place for a new rack whose load is known; `unstrand check` says what to add".into(),
        )
        .into());
    }
    Ok((plan, assessment))
}
