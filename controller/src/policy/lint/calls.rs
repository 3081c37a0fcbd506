//! Checks that a called function exists and accepts the arguments given.

use rhai::{Expr, FnCallExpr, Position};
use unstrand_model::entity::EntityKind;
use unstrand_model::problem::suggest;
use unstrand_model::signal::Signal;
use unstrand_model::site::{ActionKind, DAY_NAMES};
use unstrand_model::time::Span;

use super::Lint;
use crate::policy::api_redundant_set::NEEDS_A_FEED;
use crate::policy::api_results::{
    DECLARE_AT_THE_TOP, FINDING_KEYS, severity, unknown_finding_key, wrong_target,
};
use crate::policy::shapes::{SIGNAL_PROPERTIES, STATISTICS, Shape};

/// Rhai handles these itself.
const KEYWORDS: [&str; 7] = ["print", "debug", "type_of", "Fn", "call", "is_def_var", "is_def_fn"];
pub(super) const ADD_TO_LISTS: [&str; 6] = ["push", "append", "insert", "splice", "pad", "set"];
const NEEDS_A_NUMBER: &str =
    "this is a signal, not a number; a signal has .now, and statistics such as .mean(\"5m\")";

impl Lint {
    /// A method's `receiver` is its first argument.
    pub(super) fn call(&mut self, call: &FnCallExpr, receiver: Option<Shape>, at: Position) -> Shape {
        let (name, written) = (call.name.as_str(), &call.args[..]);
        let mut given: Vec<_> = receiver.into_iter().collect();
        given.extend(written.iter().map(|argument| self.expression(argument)));

        // A script's own function takes its receiver as `this`.
        let mut signature = (name.to_owned(), written.len());
        if let ("once", [Expr::StringConstant(function, at), rest @ ..], false) =
            (name, written, self.script_functions.contains(&signature))
        {
            signature = (function.to_string(), rest.len());
            self.check(*at, |lint| {
                (!lint.script_functions.contains(&signature))
                    .then(|| lint.unknown_function(function, rest.len(), None))?
            });
        }
        if self.script_functions.contains(&signature) {
            let given = &given[given.len() - signature.1..];
            for (known, &shape) in
                self.arguments.entry(signature).or_insert_with(|| given.into()).iter_mut().zip(given)
            {
                *known = if *known == shape { shape } else { Shape::Unknown };
            }
        } else if KEYWORDS.contains(&name) || ADD_TO_LISTS.contains(&name) {
            // These functions accept any arguments.
        } else if STATISTICS.contains(&name) && given.first() == Some(&Shape::Signal) {
            if receiver.is_none() {
                self.windows.add_statistic(name, None, written.get(1));
            }
            self.statistic(name, &written[usize::from(receiver.is_none())..], at);
        } else if call.op_token.is_none() && !self.native.contains(&(name.into(), given.len())) {
            self.check(at, |lint| lint.unknown_function(name, given.len(), receiver));
        } else {
            self.arguments_of(name, &given, written);
        }
        Shape::Unknown
    }

    fn statistic(&mut self, name: &str, arguments: &[Expr], at: Position) {
        let (count, example) = if name == "quantile" { (2, "\"15m\", 0.95") } else { (1, "\"15m\"") };
        match arguments {
            [Expr::StringConstant(window, at), ..] if arguments.len() == count => {
                self.check(*at, |_| window.parse::<Span>().err())
            }
            [window, ..] if arguments.len() == count && !window.is_constant() => {}
            _ => self.check(at, |_| Some(format!("give it a window, as in .{name}({example})"))),
        }
    }

    fn arguments_of(&mut self, name: &str, given: &[Shape], written: &[Expr]) {
        let shapes = &given[given.len() - written.len()..];
        let needs_numbers = name != "require";
        for (argument, _) in
            written.iter().zip(shapes).filter(|(_, shape)| needs_numbers && **shape == Shape::Signal)
        {
            self.check(argument.start_position(), |_| Some(NEEDS_A_NUMBER.into()));
        }
        let proposed =
            if name == "propose_no_preference" { Some("placement") } else { name.strip_prefix("propose_") };
        let action = ActionKind::ALL.iter().copied().find(|kind| proposed == Some(kind.name()));
        match (name, given, written) {
            (_, [Shape::One(target), ..], [first, ..]) if let Some(kind) = action => {
                let proposes = format!("propose_{}", kind.name());
                self.check(first.start_position(), |_| {
                    Some(wrong_target(kind, *target)?.replace(&proposes, name))
                })
            }
            (
                "has",
                [of @ (Shape::One(_) | Shape::Limits(_) | Shape::Range), _],
                [.., Expr::StringConstant(path, at)],
            ) => self.check(*at, |lint| {
                path.split('.').try_fold(*of, |of, name| of.property(&lint.signals, name)).err()
            }),
            ("param", _, [name, rest @ ..]) => self.param(name, rest.first()),
            ("declare_param", _, [first, ..]) => {
                self.check(first.start_position(), |_| Some(DECLARE_AT_THE_TOP.into()))
            }
            ("server_factor", [of, ..], [first, window, ..]) => {
                if matches!(of, Shape::One(kind) if *kind != EntityKind::Feed) {
                    self.check(first.start_position(), |_| Some(NEEDS_A_FEED.into()));
                }
                if let Expr::StringConstant(text, at) = window {
                    self.check(*at, |_| text.parse::<Span>().err());
                }
                for signal in [Signal::Power, Signal::GpuPower] {
                    self.windows.add_statistic(
                        "stddev",
                        Some((Some(EntityKind::Feed), signal)),
                        Some(window),
                    );
                }
            }
            ("finding", _, [.., Expr::Map(amounts, _)]) => {
                for (key, _) in amounts.0.iter().filter(|(key, _)| !FINDING_KEYS.contains(&key.as_str())) {
                    self.check(key.pos, |_| Some(unknown_finding_key(&key.name)));
                }
                if let Some((_, Expr::StringConstant(text, at))) =
                    amounts.0.iter().find(|(key, _)| key.name == "severity")
                {
                    self.check(*at, |_| severity(text).err().map(Into::into));
                }
            }
            ("==" | "!=", [Shape::Weekday, _], [_, Expr::StringConstant(day, at)])
                if !DAY_NAMES.contains(&day.as_str()) =>
            {
                self.check(*at, |_| {
                    Some(format!("a `weekday` is never `{day}`; {}", suggest(day, DAY_NAMES)))
                })
            }
            _ => {}
        }
    }

    fn unknown_function(&self, name: &str, count: usize, receiver: Option<Shape>) -> Option<String> {
        let is_property = receiver.is_some_and(|of| match of {
            Shape::Unknown | Shape::Plain(_) | Shape::Labels | Shape::Weekday => {
                SIGNAL_PROPERTIES.contains(&name)
            }
            _ => of.property(&self.signals, name).is_ok(),
        });
        let functions =
            self.script_functions.iter().chain(&self.native).filter(|function| !function.0.contains('$'));
        let mut counts: Vec<_> =
            functions.clone().filter(|each| each.0 == name).map(|each| each.1.to_string()).collect();
        counts.dedup();
        Some(match receiver {
            // A map may hold a function.
            Some(Shape::Unknown) if self.keys.contains(name) => return None,
            _ if is_property => format!("`{name}` is no function; write .{name} without brackets"),
            Some(_) if self.script_functions.contains(&(name.into(), count)) => {
                format!("call your own function as {name}(...), with this as its first argument")
            }
            _ if !counts.is_empty() => {
                format!("`{name}` takes {} arguments, not {count}", counts.join(" or "))
            }
            Some(Shape::Signal) => format!("a signal has no `{name}`; {}", suggest(name, STATISTICS)),
            _ => {
                let names = functions
                    .map(|function| function.0.as_str())
                    .filter(|name| rhai::is_valid_identifier(name));
                format!("there is no function `{name}`; {}", suggest(name, names.chain(KEYWORDS)))
            }
        })
    }
}
