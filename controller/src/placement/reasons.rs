//! Explains offers and refusals. The text is built only for the nodes that are shown.

use unstrand_model::units::Dimension;

use super::{ClosedReason, HallView, Offer, Refusal};
use crate::plan::NEUTRAL_SCORE;

/// The smallest change in fragmentation, in GPUs, that is listed as a reason.
const MIN_FRAGMENT: f64 = 0.005;

impl Offer {
    pub fn reasons(&self, hall: &HallView) -> Vec<String> {
        let score = hall.conditions[self.node.index()].score;
        let reasons = [
            self.heat(hall),
            self.power(hall),
            (score != NEUTRAL_SCORE)
                .then(|| format!("policies score it {score:.2}, where 0.5 is no preference")),
            self.fragments(),
            self.whole_node.then(|| "the job has the node to itself, and gains the full-node premium".into()),
            self.is_unchecked
                .then(|| "its free CPU or memory is not known; give them in `candidates`".into()),
        ];
        reasons.into_iter().flatten().collect()
    }

    fn heat(&self, hall: &HallView) -> Option<String> {
        let margins = || self.gpus.iter().map(|gpu| hall.margins[gpu.index()]);
        match margins().flatten().reduce(f64::min) {
            Some(least) if least < 0.0 => {
                Some(format!("at its cap, the hottest GPU would pass its limit by {:.1} K", -least))
            }
            _ if margins().any(|margin| margin.is_none()) => Some("its thermal margin is not known".into()),
            least => Some(format!("at its cap, the hottest GPU would stay {:.1} K below its limit", least?)),
        }
    }

    fn power(&self, hall: &HallView) -> Option<String> {
        let feeds = || hall.feeds_of(self.node);
        let known = feeds().filter_map(|(feed, headroom)| Some((feed, headroom?.watts - self.watts?)));
        let show = |watts: f64| Dimension::Power.show(watts.abs());
        match known.min_by(|a, b| a.1.total_cmp(&b.1)) {
            _ if self.gpus.is_empty() => None,
            Some((feed, left)) if left < 0.0 => {
                Some(format!("{} would lack {}", hall.site[feed].id, show(left)))
            }
            Some((feed, left)) if feeds().all(|(_, headroom)| headroom.is_some()) => {
                Some(format!("{} would have {} left", hall.site[feed].id, show(left)))
            }
            _ => Some("whether its feeds have room is not known".into()),
        }
    }

    fn fragments(&self) -> Option<String> {
        let change = self.costs.fragmentation;
        (change.abs() >= MIN_FRAGMENT).then(|| {
            format!(
                "it leaves {:.2} {} GPUs that the usual jobs could not use",
                change.abs(),
                if change > 0.0 { "more" } else { "fewer" }
            )
        })
    }
}

impl Refusal {
    pub fn reason(self, hall: &HallView) -> String {
        match self {
            Self::Closed(ClosedReason::Alarm(source)) => {
                format!("{} has an alarm", hall.site.name_of(source))
            }
            Self::Closed(ClosedReason::Hold(held)) => {
                format!("{} is on hold for maintenance", hall.site.name_of(held))
            }
            Self::Closed(ClosedReason::Drained) => "its scheduler has it drained, cordoned or down".into(),
            Self::OtherPartition => "it is in another partition".into(),
            Self::TooFewGpus { needed, free, unknown: 0 } => {
                format!("{free} of its GPUs have room, and the job needs {needed}")
            }
            Self::TooFewGpus { unknown, .. } => format!(
                "it is not known whether {unknown} of its GPUs are free; post the jobs, map their `util`, or give `free_gpus` in `candidates`"
            ),
            Self::TooLittleCpu => "too little CPU is free".into(),
            Self::TooLittleMemory => "too little memory is free".into(),
        }
    }
}
