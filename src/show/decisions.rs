//! Groups recommendations into the decisions that an operator takes: one policy's changes of one kind
//! together.

use indexmap::IndexMap;
use unstrand_model::report::{Recommendation, RecommendationStatus};
use unstrand_model::site::ActionKind;
use unstrand_model::units::Watts;

use super::{count, names};

pub struct Decision<'a> {
    pub first: &'a Recommendation,
    pub members: Vec<&'a Recommendation>,
    rises: bool,
}

/// Decisions that await approval come first, and then those with the larger gains.
pub fn decisions(all: &[Recommendation]) -> Vec<Decision<'_>> {
    let mut groups = IndexMap::new();
    for each in all {
        let rises = each.from.is_none_or(|from| each.to > from);
        // Cooling loops differ too much to share a decision, so each loop gets its own.
        let key = (
            each.kind,
            &each.policy,
            &each.status,
            rises,
            each.from.is_some(),
            each.kind.is_cooling().then_some(&each.target),
        );
        groups.entry(key).or_insert(Decision { first: each, members: Vec::new(), rises }).members.push(each);
    }
    let mut decisions: Vec<_> = groups.into_values().collect();
    decisions.sort_by_cached_key(|each| {
        (!each.awaits_approval(), each.first.rejected.is_some(), -(each.watts().unwrap_or(0.0) as i64))
    });
    decisions
}

impl Decision<'_> {
    pub fn awaits_approval(&self) -> bool {
        self.first.status == RecommendationStatus::AwaitingApproval
    }

    /// An id for the decision that stays the same when members are added or removed.
    pub fn key(&self) -> String {
        let Recommendation { kind, policy, status, target, .. } = self.first;
        let target = if kind.is_cooling() { target.as_str() } else { "" };
        unstrand_model::version::of(format!(
            "{kind:?}\n{policy}\n{status}\n{}\n{}\n{target}",
            self.rises,
            self.first.from.is_some()
        ))
        .to_string()
    }

    pub fn title(&self) -> String {
        let targets = || names(&self.members.iter().map(|each| &each.target).collect::<Vec<_>>());
        let verb = match self.first.from {
            None => "Set",
            Some(_) if self.rises => "Raise",
            Some(_) => "Lower",
        };
        match self.first.kind {
            ActionKind::PowerCap => {
                format!("{verb} the power cap of {}", count(self.members.len(), "GPU", "GPUs"))
            }
            ActionKind::SupplyTemp => format!("{verb} the supply temperature of {}", targets()),
            ActionKind::Flow => format!("{verb} the flow of {}", targets()),
            ActionKind::Placement if self.rises => format!("Prefer {} for new jobs", targets()),
            ActionKind::Placement => format!("Steer new jobs away from {}", targets()),
        }
    }

    /// The current and the recommended value, each as a range if the members differ.
    pub fn change(&self) -> String {
        let range = |value: fn(&Recommendation) -> Option<f64>| {
            let values = self.members.iter().filter_map(|each| value(each));
            let [least, most] = [values.clone().reduce(f64::min), values.reduce(f64::max)]
                .map(|end| end.map(|end| self.first.kind.show(end)));
            least.zip(most).map_or("unknown".into(), |(least, most)| {
                if least == most { least } else { format!("between {least} and {most}") }
            })
        };
        let score = if self.first.kind == ActionKind::Placement { "score " } else { "" };
        format!("{score}{} → {}", range(|each| each.from), range(|each| Some(each.to)))
    }

    fn watts(&self) -> Option<f64> {
        self.members.iter().map(|each| each.gain_watts).sum()
    }

    pub fn gain(&self) -> String {
        match (self.first.kind, self.watts()) {
            (_, _) if self.members.len() == 1 => self.first.gain.to_string(),
            (ActionKind::PowerCap, Some(watts)) if watts > 0.0 => {
                format!("{} more for computing", Watts(watts))
            }
            (ActionKind::PowerCap, Some(watts)) => format!("frees {} on their feeds", Watts(-watts)),
            (_, Some(watts)) => format!("regains up to {} of computing", Watts(watts)),
            (_, None) => "not estimated".into(),
        }
    }
}

pub fn status_label(status: impl ToString) -> String {
    status.to_string().replace('_', " ")
}
