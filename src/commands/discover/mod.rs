//! `unstrand discover`: drafts a site file from what a building system or a device says of itself.

mod bacnet;
mod plant;
mod dsx;
mod snmp;

use crate::cli::discover::Discover;
use crate::failure::Failure;
use crate::output::{self, Output};
use crate::yaml_lines::{Drafted, Line};

pub async fn discover(options: Discover, output: Output) -> Result<(), Failure> {
    match options.broker() {
        Some(broker) => dsx::discover(&broker, &options, output).await,
        None if options.bacnet.is_empty() => snmp::discover(&options, output).await,
        None => bacnet::discover(&options, output).await,
    }
}

/// Prints the draft, and a warning for each device that had to be left out of it.
fn print_draft(lines: &[Line], failures: &[String], output: Output) -> Result<(), Failure> {
    let drafted = Drafted::of(lines);
    output.result(&drafted, || drafted.site_file.clone())?;
    failures.iter().for_each(|why| output::note(format_args!("warning: left out: {why}")));
    output::note(drafted.next_steps());
    Ok(())
}
