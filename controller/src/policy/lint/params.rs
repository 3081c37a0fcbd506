//! The checks on `declare_param` and `param`.

use rhai::{Dynamic, Expr, FnCallExpr, Position, Stmt};
use strum::VariantNames;
use unstrand_model::site::Param;

use super::Lint;
use crate::policy::api_results::{DECLARE_AT_THE_TOP, undeclared_param};
use crate::policy::params::{Declaration, ParamUnit};

pub(super) fn as_declaration(statement: &Stmt) -> Option<(&FnCallExpr, Position)> {
    let (call, at) = match statement {
        Stmt::FnCall(call, at) => (call, at),
        Stmt::Expr(expression) if let Expr::FnCall(call, at) = &**expression => (call, at),
        _ => return None,
    };
    (call.name == "declare_param").then_some((call, *at))
}

impl Lint {
    /// The value of a literal, or of a top-level constant.
    fn constant(&self, expression: &Expr) -> Option<Dynamic> {
        match expression {
            Expr::Variable(variable, ..) if self.variable(&variable.1).is_none() => {
                self.constants.get(&variable.1).cloned()
            }
            _ => expression.get_literal_value(None),
        }
    }

    pub(super) fn declaration(&mut self, call: &FnCallExpr, at: Position) {
        self.scope.clear();
        call.args.iter().for_each(|argument| _ = self.expression(argument));
        match self.read_declaration(call, at) {
            Ok((name, declaration)) => _ = self.params.declared.insert(name, declaration),
            Err(why) => {
                self.has_faulty_declaration = true;
                self.check(at, |_| Some(why));
            }
        }
    }

    fn read_declaration(&self, call: &FnCallExpr, at: Position) -> Result<(String, Declaration), String> {
        let values: Option<Vec<_>> = call.args.iter().map(|argument| self.constant(argument)).collect();
        let [name, default, unit, meaning] = &values.ok_or(DECLARE_AT_THE_TOP)?[..] else {
            return Err("`declare_param` takes a name, a default, a unit and a meaning".into());
        };
        let name = name.to_string();
        if self.params.declared.contains_key(&name) {
            return Err(format!("the parameter `{name}` is declared twice; remove one"));
        }
        let unit: ParamUnit = (unit.to_string().parse()).map_err(|_| {
            format!("`{unit}` is not a parameter's unit; use one of {}", ParamUnit::VARIANTS.join(", "))
        })?;
        let default = (default.as_bool().map(Param::Flag))
            .or_else(|_| default.as_int().map(Param::Whole))
            .or_else(|_| default.as_float().map(Param::Number))
            .unwrap_or_else(|_| Param::Text(default.to_string()));
        let default = unit
            .read(&default)
            .map_err(|why| format!("the default of `{name}` does not suit its unit; {why}"))?;
        Ok((name, Declaration { default, unit, meaning: meaning.to_string(), at }))
    }

    pub(super) fn param(&mut self, name: &Expr, default: Option<&Expr>) {
        let Some(known) = self.constant(name).map(|name| name.to_string()) else {
            self.params.has_computed_names |= default.is_some();
            return;
        };
        let is_declared = self.params.declared.contains_key(&known);
        match default {
            Some(_) if is_declared => self.check(name.start_position(), |_| {
                Some(format!("`{known}` has its default in `declare_param`; write param(\"{known}\")"))
            }),
            Some(default) => {
                let default = self.constant(default);
                self.params.undeclared.insert(known, default);
            }
            None if self.is_at_top_level => self.check(name.start_position(), |_| {
                Some("`param` has no effect at the top of the file; call it inside a function".into())
            }),
            None if is_declared || self.has_faulty_declaration => {}
            None => self.check(name.start_position(), |lint| {
                Some(undeclared_param(&known, lint.params.declared.keys().map(String::as_str)))
            }),
        }
    }
}
