//! `unstrand discover`: drafts a site file from what a building system or a device says of itself.

mod bacnet;
mod plant;
mod dsx;
mod snmp;

use crate::cli::discover::Discover;
use crate::failure::Failure;
use crate::output::Output;

pub async fn discover(options: Discover, output: Output) -> Result<(), Failure> {
    match options.broker() {
        Some(broker) => dsx::discover(&broker, &options, output).await,
        None if options.bacnet.is_empty() => snmp::discover(&options, output).await,
        None => bacnet::discover(&options, output).await,
    }
}
