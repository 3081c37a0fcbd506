//! `unstrand policy`.

mod backtest;
mod export;
mod test;

use std::path::Path;

use serde_json::json;
use unstrand_controller::policy;
use unstrand_model::problem::FileErrors;

use super::client::{ask, read};
use crate::cli::policy::Policy;
use crate::failure::Failure;
use crate::output::Output;
use crate::show;

pub fn dispatch(command: Policy, folder: Option<&Path>, output: Output) -> Result<(), Failure> {
    match command {
        Policy::Export { dir, force } => export::export(&dir, force, output),
        Policy::Test { names } => test::test(folder, &names, output),
        Policy::Backtest(options) => backtest::backtest(&options, folder, output),
        Policy::Why { policy, entity, daemon } => {
            let document = ask(&daemon, "why", &[("policy", policy), ("entity", entity)], None)?;
            let why = read(&document)?;
            Ok(output.result(&document, || show::policy::why(&why))?)
        }
        Policy::Params => {
            let files = crate::policies::load(folder)?;
            let errors = policy::load_errors(&files);
            if !errors.is_empty() {
                return Err(FileErrors(errors).into());
            }
            let params = policy::declared_params(&files);
            Ok(output.result(&json!({ "params": params }), || show::policy::params(&params))?)
        }
        Policy::Reference { definitions } => {
            let text = if definitions { policy::definitions() } else { policy::reference() };
            Ok(output.result(&json!({ "text": text }), || text.clone())?)
        }
    }
}
