//! Tests of the built program.

#![allow(clippy::unwrap_used)]

mod assess;
mod check;
mod daemon;
mod demo;
mod exports;
mod manual;
mod nvml;
mod peers;
mod planted;
mod public_data;
mod scenarios;
mod support;
