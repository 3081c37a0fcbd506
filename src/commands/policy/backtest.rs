//! `unstrand policy backtest`.

use std::path::Path;

use anyhow::anyhow;
use serde_json::json;
use unstrand_controller::policy::{self, PolicyFile};
use unstrand_model::problem::FileErrors;
use unstrand_model::site::Params;
use unstrand_store::replay::{Backtest, Backtester, ReplayError};

use crate::commands::backup::{no_history, open_stopped};
use crate::commands::client::{ask, read};
use crate::daemon::Trial;
use crate::failure::Failure;
use crate::output::{self, Output};
use crate::period::{DEFAULT_BACKTEST, Period};
use crate::setup::Setup;
use crate::{cli, policies, show};

pub fn backtest(
    options: &cli::policy::Backtest,
    folder: Option<&Path>,
    output: Output,
) -> Result<(), Failure> {
    let policies = policies::load(folder)?;
    let mistakes = policy::load_errors(&policies);
    if !mistakes.is_empty() {
        return Err(FileErrors(mistakes).into());
    }
    let params = options
        .site
        .as_deref()
        .map(|site| Setup::open(site, folder))
        .transpose()?
        .map(|setup| setup.site.params.clone());
    output::note(match folder {
        Some(folder) => format!("Replaying history as it ran, and with the policies in {}", folder.display()),
        None => "Replaying history as it ran, and with the built-in policies; --policies names others".into(),
    });
    let result = match &options.data {
        Some(data) => from_folder(data, &policies, params.as_ref(), options.period)?,
        None => {
            let (texts, Period { last, from, to }) =
                (policies.into_iter().filter_map(|file| Some((file.name, file.text.ok()?))), options.period);
            let trial = Trial { policies: texts.collect(), params, last, from, to };
            read(&ask(&options.daemon, "backtest", &[], Some(json!(trial)))?)?
        }
    };
    output.result(&result, || show::policy::backtest(&result))?;
    if result.policy_errors.is_empty() {
        Ok(())
    } else {
        Err(anyhow!("a policy failed during the replay").into())
    }
}

fn from_folder(
    data: &Path,
    policies: &[PolicyFile],
    params: Option<&Params>,
    period: Period,
) -> Result<Backtest, Failure> {
    let store = open_stopped(data)?;
    let (start, end) = period
        .resolve(DEFAULT_BACKTEST, store.last_recorded()?.ok_or_else(|| no_history(data))?)
        .map_err(|why| Failure::Usage(why.into()))?;
    (Backtester { policies, params, start, end, should_continue: &|| true }).run(&store).map_err(|error| {
        match error {
            ReplayError::Refused(why) => Failure::Usage(why),
            ReplayError::Store(error) => error.into(),
        }
    })
}
