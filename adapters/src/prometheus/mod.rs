//! Prometheus exporters that we scrape ourselves. A server's history is read by `files::prometheus`.

pub(crate) mod dcgm;
pub(crate) mod dcgm_fields;
pub(crate) mod exporter;
#[cfg(test)]
mod tests;
pub(crate) mod text;

use unstrand_model::text_file::MIB;
use unstrand_model::time::Span;

const MAX_PAGE_BYTES: u64 = 64 * MIB;
const DEFAULT_EVERY: Span = Span::seconds(10);
const DEFAULT_TIMEOUT: Span = Span::seconds(10);
