//! `unstrand init`: a draft of the site file, from the headers of exported files.

use std::path::PathBuf;

use crate::failure::Failure;
use crate::output::Output;

pub fn init(_files: &[PathBuf], _output: Output) -> Result<(), Failure> {
    Err(anyhow::anyhow!("drafting a site file is not available").into())
}
