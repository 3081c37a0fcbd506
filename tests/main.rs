//! Tests of the built program.

#![allow(clippy::unwrap_used)]

mod alibaba;
mod assess;
mod campaign;
mod check;
mod daemon;
mod demo;
mod exports;
mod jobs;
mod manual;
mod nvml;
mod operate;
mod peers;
mod placement;
mod plan;
mod planted;
mod public_data;
mod report;
mod scenarios;
mod support;
