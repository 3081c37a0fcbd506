//! The commands under `unstrand policy`.

use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::operate::Daemon;
use crate::period::Period;

#[derive(Subcommand)]
pub enum Policy {
    /// Write the built-in policies and their tests into a folder, for editing
    Export {
        /// It is made if it does not exist
        dir: PathBuf,
        /// Overwrite files that have been edited
        #[arg(long)]
        force: bool,
    },
    /// Run the cases in NAME.test.yaml beside each policy in --policies
    Test {
        /// Only these policies
        #[arg(value_name = "POLICY")]
        names: Vec<String>,
    },
    /// Replay stored history through the policies in --policies, and show what would have differed
    Backtest(Backtest),
    /// Ask the running daemon why a policy does or does not fire on an entity
    Why {
        /// Its file's name, without .rhai
        policy: String,
        /// An id from the site file, or job/ID
        entity: String,
        #[command(flatten)]
        daemon: Daemon,
    },
    /// List the parameters that the policies declare, each with its default, unit and meaning
    Params,
    /// Print the reference of all that a policy can read and call
    Reference {
        /// Print definitions for Rhai's language server instead
        #[arg(long)]
        definitions: bool,
    },
}

#[derive(Args)]
#[command(after_help = "Unless told otherwise, it looks back six hours.")]
pub struct Backtest {
    /// Take `params` from this site file, instead of the one that ran
    pub site: Option<PathBuf>,
    #[command(flatten)]
    pub period: Period,
    /// Read the data folder of a daemon that is stopped, instead of asking one that runs
    #[arg(long, value_name = "DIR")]
    pub data: Option<PathBuf>,
    #[command(flatten)]
    pub daemon: Daemon,
}
