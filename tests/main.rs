//! Tests of the built program.

#![allow(clippy::unwrap_used)]

mod alibaba;
mod assess;
mod backup;
mod campaign;
mod cdu;
mod certificates;
mod check;
mod console;
mod daemon;
mod demo;
mod drafts;
mod example_sites;
mod exporters;
mod exports;
mod extender;
mod h100;
mod hostile;
mod inspect;
mod jobs;
mod layers;
mod manual;
mod mock;
mod nvml;
mod one_feed;
mod operate;
mod own_rules;
mod peers;
mod placement;
mod plan;
mod planted;
mod policy_tools;
mod protection;
mod public_data;
mod real_month;
mod redfish;
mod releases;
mod reload;
mod replay;
mod report;
mod scenarios;
mod security;
mod supervisor;
mod support;
mod waste;
