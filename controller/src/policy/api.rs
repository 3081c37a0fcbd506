//! Registers each API function with Rhai, together with the description that the reference is built from.

use std::rc::Rc;

use rhai::{Engine, FuncRegistration, RhaiNativeFunc, Variant};

use super::call::Context;
use super::{api_cooling, api_entities, api_once, api_redundant_set, api_results, api_signals};

/// The prefix that Rhai gives the name of a property getter.
pub(super) const GETTER: &str = "get$";

pub(super) fn register(engine: &mut Engine, context: &Rc<Context>) {
    api_entities::register(engine, context);
    api_signals::register(engine, context);
    api_redundant_set::register(engine, context);
    api_results::register(engine, context);
    api_cooling::register(engine, context);
    api_once::register(engine, context);
}

/// `signature` has the form `name(first: type, second: type) -> type`. For a property, it begins with `get`.
pub(super) fn define<A: 'static, const N: usize, const X: bool, R: Variant + Clone, const F: bool>(
    engine: &mut Engine,
    signature: &str,
    meaning: &str,
    function: impl RhaiNativeFunc<A, N, X, R, F> + 'static,
) {
    let (name, rest) = signature.split_once('(').unwrap_or((signature, ""));
    let (parameters, result) = rest.split_once(") -> ").unwrap_or((rest.trim_end_matches(')'), "()"));
    name.strip_prefix("get ")
        .map_or_else(|| FuncRegistration::new(name), FuncRegistration::new_getter)
        .with_params_info(parameters.split(", ").chain([result]))
        .with_comments([format!("/// {meaning}")])
        .register_into_engine(engine, function);
}
