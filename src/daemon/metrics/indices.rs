//! The indices of an assessment, as gauges.

use prometheus::Result;
use unstrand_controller::assessment::Assessment;
use unstrand_controller::indices::{Funnel, Indices, Mfu, Psci, Source};
use unstrand_model::message::Phases;

use super::Scrape;

impl Scrape {
    /// An index that was not measured has no series.
    pub(super) fn indices(&self, assessment: &Assessment) -> Result<()> {
        let Indices { pue, psci, mfu, funnel, ett, jobs, .. } = &assessment.indices;
        let (stranded, wasted, fleet) =
            (assessment.recoverable.stranded, assessment.recoverable.wasted, ett.fleet.as_ref());
        let period = assessment.start.zip(assessment.end);
        for (name, help, value) in [
            (
                "indices_period_seconds",
                "The history that the indices cover.",
                period.map(|(start, end)| (end - start).as_seconds()),
            ),
            (
                "indices_timestamp_seconds",
                "When that history ends.",
                assessment.end.map(|end| end.0 as f64 / 1000.0),
            ),
            ("pue_ratio", "Power usage effectiveness, by energy.", *pue),
            ("psci_ratio", "The stranded capacity index.", psci.total),
            ("mfu_ratio", "Achieved over peak FLOPS.", mfu.value),
            ("ftr_ratio", "The share of GPUs that are free but of no use to the jobs.", funnel.ftr),
            ("unasked_ratio", "The share of GPUs that nobody asked for.", funnel.unasked),
            ("allocated_ratio", "The share of GPUs that jobs hold.", funnel.allocated),
            ("udc_ratio", "The share of allocated GPU time that computes.", funnel.udc),
            ("etr_ratio", "Achieved over peak FLOPS while computing.", funnel.etr),
            ("effective_gpus", "The funnel's yield.", funnel.effective_gpus),
            ("gpus", "The GPUs that go into the funnel.", Some(funnel.gpus as f64)),
            (
                "tenant_alpha_ratio",
                "The loss of UDC for each doubling of tenants.",
                funnel.alpha.map(|alpha| alpha.value),
            ),
            (
                "full_node_premium_ratio",
                "The ETR that whole nodes gain.",
                funnel.full_node.map(|full| full.premium),
            ),
            ("ett_ratio", "Effective training time.", fleet.map(|time| time.ett)),
            ("job_wait_seconds", "The mean wait of a job.", jobs.and_then(|jobs| jobs.mean_wait_seconds)),
            (
                "recoverable_stranded_watts",
                "Capacity that can be won back, with each watt counted once.",
                stranded.map(|each| each.watts),
            ),
            ("recoverable_gpus", "The same as GPUs.", stranded.and_then(|each| each.gpus)),
            ("recoverable_wasted_watts", "Power that can be saved.", wasted.map(|each| each.watts)),
        ] {
            self.gauge(&format!("unstrand_{name}"), help, [], value.map(|value| ([], value)))?;
        }
        self.losses(psci, mfu, funnel)?;
        let phases = fleet
            .into_iter()
            .flat_map(|time| Phases::NAMES.map(|name| [name]).into_iter().zip(time.shares.parts()));
        self.gauge(
            "unstrand_training_phase_ratio",
            "Training time by what it was spent on.",
            ["phase"],
            phases,
        )?;
        let bounds = [
            (["psci_layer", "lower"], psci.workload_lower_bound),
            (["mfu", "upper"], mfu.upper_bound),
            (["udc", "upper"], funnel.udc_upper_bound),
            (["etr", "upper"], funnel.etr_upper_bound),
            (["etr", "lower"], funnel.etr_lower_bound),
            (["ett", "upper"], fleet.is_some_and(|time| time.source == Source::UpperBound)),
            (["recoverable_stranded", "upper"], stranded.is_some_and(|each| each.upper_bound)),
        ];
        let bounds = bounds.into_iter().filter(|(_, is_bound)| *is_bound).map(|(labels, _)| (labels, 1.0));
        self.gauge(
            "unstrand_index_bound",
            "1 for each index that is only a bound.",
            ["index", "bound"],
            bounds,
        )
    }

    fn losses(&self, psci: &Psci, Mfu { losses, .. }: &Mfu, Funnel { secondary, .. }: &Funnel) -> Result<()> {
        let parts = |name, help, label, parts: &[(&str, Option<f64>)]| {
            self.gauge(name, help, [label], parts.iter().filter_map(|&(part, value)| Some(([part], value?))))
        };
        let layers = [("facility", psci.facility), ("it", psci.it), ("workload", psci.workload)];
        parts("unstrand_psci_layer_ratio", "The parts of PSCI.", "layer", &layers)?;
        let causes = [
            ("scheduling", losses.scheduling),
            ("stalls", losses.stalls),
            ("network", losses.network),
            ("caps", losses.caps),
            ("heat", losses.heat),
            ("memory", losses.memory),
        ];
        parts("unstrand_mfu_loss_ratio", "The share of peak FLOPS that each cause loses.", "cause", &causes)?;
        let causes = [
            ("io_starvation", secondary.io_starvation),
            ("thermal_throttling", secondary.thermal_throttling),
            ("redone_work", secondary.redone_work),
        ];
        parts("unstrand_secondary_loss_ratio", "The funnel's secondary losses.", "cause", &causes)
    }
}
