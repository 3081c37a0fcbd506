//! The command line. Commands and flags are public: add, but never rename.

pub mod broker;
pub mod discover;
pub mod operate;
mod plan;
pub mod policy;
mod selection;

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use strum::VariantNames;
use unstrand_controller::Rule;
use unstrand_model::time::Span;
use unstrand_sim::scenario::MAX_RUN_DURATION;

pub use self::plan::Plan;
pub use self::selection::Selection;

const DEFAULT_DATA: &str = "unstrand-data";
const DEFAULT_ADDRESS: &str = "127.0.0.1:9750";

/// Finds stranded power, cooling and GPU capacity, and recommends how to win it back.
#[derive(Parser)]
#[command(
    name = "unstrand",
    version,
    after_help = "Exit status: 0 done; 1 the work failed; 2 bad usage or a bad file."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Print one JSON document on stdout, with numbers unrounded
    #[arg(long, global = true)]
    pub json: bool,
    /// Use this folder's *.rhai files instead of the built-in policies
    #[arg(long, global = true, value_name = "DIR")]
    pub policies: Option<PathBuf>,
    /// How to write the log on stderr; RUST_LOG sets its level
    #[arg(long, global = true, value_enum, default_value_t = LogFormat::Text, value_name = "FORMAT")]
    pub log_format: LogFormat,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run the controller on a simulated hall, over real Modbus and MQTT on loopback
    Demo(Demo),
    /// Validate a site file and the policies, without touching a device
    Check {
        /// The site file
        site: PathBuf,
    },
    /// Read every point once, and show its value and quality
    Read {
        /// The site file
        site: PathBuf,
        /// How long to wait for points that have not answered
        #[arg(long, default_value = "5s")]
        timeout: Span,
    },
    /// Run the daemon and its console; SIGHUP reloads the site file
    Run(Run),
    /// Show the running daemon at a glance
    Status(operate::Daemon),
    /// List its open findings
    Findings(operate::Findings),
    /// Show a finding's evidence, its lines of policy and its recommendations
    Explain(operate::Explain),
    /// Print a signal's stored readings
    History(operate::History),
    /// Say what acting gained and cost, over the last 30 days unless a period is given
    Statement(operate::Statement),
    /// Mark findings as seen
    Acknowledge(operate::Mark),
    /// Set findings aside for a time
    Silence(operate::Mark),
    /// Take an acknowledgement or a silence back
    Reopen(operate::Reopen),
    /// Send every value in reach to its safe one, across restarts, until resumed
    Stop(operate::Operator),
    /// End a stop or a hold
    Resume(operate::Resume),
    /// Keep one part at its safe values for maintenance, and that time out of findings
    Hold(operate::Hold),
    /// List or approve the recommendations that wait for it
    Approve(operate::Approve),
    /// Keep recommendations from being carried out for a time
    Reject(operate::Reject),
    /// Show the daemon's mode, holds and alerts, and who or what changed which value
    Audit(operate::Audit),
    /// Write the running daemon's store to one file
    Backup(operate::Backup),
    /// Put a backup in the place of a store; a daemon that uses it restarts by itself
    Restore(operate::Restore),
    /// Run on a GPU node: publish its readings, and apply caps
    Agent(operate::Agent),
    /// Print one node's key for its agent, with which it cannot pass for another
    AgentKey {
        /// The node's id in the site file
        node: String,
        /// Holds the site's key
        #[arg(long, value_name = "FILE")]
        key_file: PathBuf,
    },
    /// Print the OpenAPI description of the daemon's routes
    Openapi,
    /// Print the JSON Schema of the site file, for editors
    Schema,
    /// Draft a site file from exported files, and print it
    Init(Init),
    /// Draft a site file from SNMP devices, BACnet devices or NVIDIA DSX Exchange, and print it
    Discover(Box<discover::Discover>),
    /// Measure what is stranded, from the site's exported files
    Assess(Assess),
    /// Run a scenario with and without control, and compare the two
    Sim(Sim),
    /// Work out yield, GPUs needed and costs, or how many more racks fit a site
    Plan(Box<Plan>),
    /// Export, test, backtest and question policies
    #[command(subcommand)]
    Policy(policy::Policy),
    /// Print the script that completes these commands in a shell
    Completions {
        /// The shell that is to read it
        shell: clap_complete::Shell,
    },
    /// Write a man page for each command into a folder
    Man {
        /// It is made if it does not exist
        dir: PathBuf,
    },
}

#[derive(Args)]
pub struct Demo {
    /// Keep the hall and its console running afterwards, with approvals allowed, until Ctrl-C
    #[arg(long)]
    pub serve: bool,
    /// Where the daemon serves HTTP; port 0 takes a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0", value_parser = socket_address)]
    pub listen: SocketAddr,
}

#[derive(Args)]
pub struct Init {
    /// CSV exports, nvidia-smi logs, job histories and node lists
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
}

#[derive(Args)]
pub struct Assess {
    /// The site file
    pub site: PathBuf,
    #[command(flatten)]
    pub selection: Selection,
    /// Count how many more racks like this one fit; the default is the most common rack
    #[arg(long, value_name = "RACK")]
    pub like: Option<String>,
    /// Also write the tenants and jobs, ranked by what they wasted, as CSV
    #[arg(long, value_name = "FILE")]
    pub waste: Option<PathBuf>,
    /// Also write a report, as one HTML file
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
}

#[derive(Args)]
pub struct Run {
    /// The site file
    pub site: PathBuf,
    /// The folder for history, findings and recommendations
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA)]
    pub data: PathBuf,
    /// Where to serve HTTP; port 0 takes a free one
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_ADDRESS, value_parser = socket_address, overrides_with = "listen")]
    pub listen: SocketAddr,
    /// Write nothing to any device, whatever the site file's `act` says
    #[arg(long)]
    pub dry_run: bool,
    /// Take over a data folder that belongs to another site name, as after a renaming
    #[arg(long)]
    pub adopt: bool,
}

#[derive(Args)]
pub struct Sim {
    /// A scenario file, or one of: all, bsi, dense, grid, lcfm, nats, opja, pcb, pds, sth, tuned, uib, utt
    #[arg(
        required_unless_present = "sweep",
        conflicts_with = "sweep",
        default_value = "",
        hide_default_value = true
    )]
    pub scenario: String,
    /// Run the fault campaign instead: this many runs, from --seed on. One run shows its audit log
    #[arg(long, value_name = "RUNS", num_args = 0..=1, default_missing_value = "100", conflicts_with_all = ["serve", "report"],
          value_parser = clap::value_parser!(u64).range(1..=1_000_000))]
    pub sweep: Option<u64>,
    /// With --sweep: take one rule out of the simulated guard, to see the campaign fail
    #[arg(long, value_name = "RULE", requires = "sweep", value_parser = rule)]
    pub without: Option<Rule>,
    /// Decides the plant's constants, the jobs and the sensors' noise
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub seed: u64,
    /// How long to simulate, such as 2d, in place of the scenario's own duration
    #[arg(long, value_name = "TIME", conflicts_with_all = ["serve", "sweep"], value_parser = run_duration)]
    pub duration: Option<Span>,
    /// Also write a report on the static run, as one HTML file
    #[arg(long, value_name = "FILE", conflicts_with = "serve")]
    pub report: Option<PathBuf>,
    /// Serve the plant over Modbus TCP and MQTT on loopback, in real time, until Ctrl-C
    #[arg(long)]
    pub serve: bool,
    /// With --serve: the Modbus port; 0 takes a free one
    #[arg(long, value_name = "PORT", default_value_t = 0, requires = "serve")]
    pub modbus_port: u16,
    /// With --serve: the MQTT port; 0 takes a free one
    #[arg(long, value_name = "PORT", default_value_t = 0, requires = "serve")]
    pub mqtt_port: u16,
    /// With --serve: write the site file that reads the plant here, not in a temporary folder
    #[arg(long, value_name = "FILE", requires = "serve")]
    pub write_site: Option<PathBuf>,
}

fn run_duration(text: &str) -> Result<Span, String> {
    let duration = text.parse::<Span>().map_err(|why| why.to_string())?;
    let is_allowed = (Span::seconds(1)..=MAX_RUN_DURATION).contains(&duration);
    is_allowed.then_some(duration).ok_or_else(|| format!("write a time from 1s to {MAX_RUN_DURATION}"))
}

fn rule(text: &str) -> Result<Rule, String> {
    text.parse().map_err(|_| format!("write one of {}", Rule::VARIANTS.join(", ")))
}

fn socket_address(text: &str) -> Result<SocketAddr, &'static str> {
    text.to_socket_addrs()
        .ok()
        .and_then(|mut found| found.next())
        .ok_or("write host:port, such as 127.0.0.1:9750")
}
