//! Works out which windows a script will read.
//!
//! A window must start filling before the first call that needs it, and that call may be in a rarely taken
//! branch. Extra windows cost only memory. A window that is missed here starts filling when first read.

use std::collections::BTreeSet;

use rhai::Expr;
use unstrand_model::entity::EntityKind;
use unstrand_model::signal::{Signal, Signals};
use unstrand_model::time::Span;

use crate::policy::MAX_WINDOWS;
use crate::policy::shapes::{STATISTICS, Shape};
use crate::state::WindowSpec;

/// A signal, with the kind of entity that it belongs to if the lint can tell.
pub(super) type SignalRead = (Option<EntityKind>, Signal);

/// One call of a statistic. Its signal or span is `None` where the script passes that in a variable.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct StatisticCall {
    signal: Option<SignalRead>,
    span: Option<Span>,
    is_quantile: bool,
}

#[derive(Default)]
pub(in crate::policy) struct WindowsRead {
    calls: BTreeSet<StatisticCall>,
    /// Every signal that the script names.
    signals: BTreeSet<SignalRead>,
    /// Every string in the script or its parameters that parses as a duration.
    spans: BTreeSet<Span>,
    pub(super) reaches_nodes: bool,
    reaches_gpus: bool,
}

impl WindowsRead {
    pub fn add_possible_span(&mut self, text: &str) {
        self.spans.extend(text.parse::<Span>());
    }

    pub(super) fn add_property(&mut self, signals: &Signals, of: Shape, name: &str) -> Option<SignalRead> {
        self.reaches_nodes |= ["node", "nodes", "group_nodes"].contains(&name);
        self.reaches_gpus |= name == "gpus";
        let kind = match of {
            Shape::One(kind) => Some(kind),
            Shape::RedundantSet => Some(EntityKind::Feed),
            _ => None,
        };
        let signal = (kind, signals.named(name)?);
        self.signals.insert(signal);
        Some(signal)
    }

    /// Does nothing if `function` is not a statistic.
    pub(super) fn add_statistic(
        &mut self,
        function: &str,
        signal: Option<SignalRead>,
        window: Option<&Expr>,
    ) {
        let span = match window {
            Some(Expr::StringConstant(text, _)) if let Ok(span) = text.parse() => Some(span),
            Some(window) if !window.is_constant() => None,
            _ => return,
        };
        if STATISTICS.contains(&function) {
            self.calls.insert(StatisticCall { signal, span, is_quantile: function == "quantile" });
        }
    }

    pub fn specs(&self) -> BTreeSet<WindowSpec> {
        // Nodes and GPUs are many, so they get windows only from a script that can reach them.
        let may_read = |kind: EntityKind, (certain, signal): SignalRead| {
            let is_reached = match kind {
                EntityKind::Gpu => self.reaches_gpus,
                EntityKind::Node => self.reaches_nodes,
                _ => true,
            };
            certain.map_or(is_reached, |certain| certain == kind) && kind.has(signal)
        };
        let mut windows = BTreeSet::new();
        for call in &self.calls {
            let signals = call.signal.map_or_else(|| self.signals.clone(), |signal| [signal].into());
            let spans = call.span.map_or_else(|| self.spans.clone(), |span| [span].into());
            for (kind, read) in
                EntityKind::ALL.into_iter().flat_map(|kind| signals.iter().map(move |&read| (kind, read)))
            {
                if may_read(kind, read) && windows.len() < MAX_WINDOWS {
                    let (signal, quantiles) = (read.1, call.is_quantile);
                    windows.extend(spans.iter().map(|&span| WindowSpec { kind, signal, span, quantiles }));
                }
            }
        }
        windows
    }
}
