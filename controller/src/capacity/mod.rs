//! Questions about a site that does not exist yet: how many GPUs to buy, and how many more racks fit.
//!
//! The field names are public JSON: add, but never rename.

mod funnel;
mod hookups;
mod racks;
#[cfg(test)]
mod tests;
mod what_if;

pub use self::funnel::{Better, Costs, Factors, FunnelPlan, Question, Size, udc_with_tenants};
pub use self::racks::{Fit, Place, RackKind, RackPlan, Upgrade};
pub use self::what_if::WhatIf;
