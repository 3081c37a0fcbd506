//! How often a polled source is read, and how long each reading stays fresh.

use unstrand_model::problem::{KeyPath, Problem};
use unstrand_model::time::Span;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Polling {
    pub every: Span,
    pub stale_after: Span,
}

impl Polling {
    pub fn new(every: Span, stale_after: Option<Span>, at: &KeyPath) -> Result<Self, Problem> {
        match stale_after.unwrap_or((every * 3).max(Span::seconds(10))) {
            _ if every < Span(10) => Err(at.key("every").problem("every: must be at least 10ms")),
            stale_after if stale_after < every => Err(at.key("stale_after").problem(format!(
                "stale_after: is shorter than `every` ({every}); give about three times that"
            ))),
            stale_after => Ok(Self { every, stale_after }),
        }
    }
}
