//! The flags of the agent, and of the commands that talk to a running daemon.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Parser};
use unstrand_adapters::agent::DEFAULT_PREFIX;
use unstrand_adapters::web::Url;
use unstrand_model::time::Span;
use unstrand_model::units::Watts;
use unstrand_model::yaml::Scalar;

use super::broker::BrokerFlags;
use super::{DEFAULT_ADDRESS, DEFAULT_DATA};
use crate::period::Period;

#[derive(Args)]
pub struct Daemon {
    /// Where the daemon listens, as host:port or https://host:port
    #[arg(long = "daemon", alias = "listen", value_name = "ADDR", default_value = DEFAULT_ADDRESS, value_parser = daemon_url)]
    pub url: Url,
    /// Holds your token, unless UNSTRAND_TOKEN does
    #[arg(long, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
    /// The authority of the daemon's certificate, if not one of the system's
    #[arg(long, value_name = "FILE")]
    pub ca: Option<PathBuf>,
}

#[derive(Args)]
pub struct Operator {
    #[command(flatten)]
    pub daemon: Daemon,
    /// Your name, for the audit log
    #[arg(long, value_name = "NAME", env = "USER", hide_env_values = true)]
    pub by: Option<String>,
    /// The reason or a note, for the audit log
    #[arg(long, alias = "note", value_name = "TEXT")]
    pub why: Option<String>,
}

#[derive(Args)]
pub struct Resume {
    /// End this one's hold instead, and take back its setpoints if someone else had changed them. With neither, clear the limits, dew points, alarms and leaks that are remembered from its silent sources. A point, such as site.power_limit, clears only that one
    pub entity: Option<String>,
    #[command(flatten)]
    pub operator: Operator,
}

#[derive(Args)]
pub struct Hold {
    /// A feed, cooling loop, rack or node, or `site`
    pub entity: String,
    /// Begin later: at "2027-03-01 22:00" in the site's time zone, or at a time with an offset
    #[arg(long, value_name = "WHEN")]
    pub from: Option<String>,
    /// Cancel the hold that is scheduled for that time
    #[arg(long, requires = "from", conflicts_with_all = ["span", "limit"])]
    pub cancel: bool,
    /// How long, such as 4h
    #[arg(long = "for", value_name = "TIME", required_unless_present = "cancel")]
    pub span: Option<Span>,
    /// For a feed or the site: a lower limit for that time, such as 80kW
    #[arg(long, value_name = "POWER", value_parser = watts)]
    pub limit: Option<Watts>,
    #[command(flatten)]
    pub operator: Operator,
}

#[derive(Args)]
pub struct Approve {
    /// Recommendations by id, or the node, rack, feed or loop that they are in. Without any, those that wait are listed
    #[arg(value_name = "ID", conflicts_with = "all")]
    pub ids: Vec<String>,
    /// Approve all that wait
    #[arg(long)]
    pub all: bool,
    #[command(flatten)]
    pub operator: Operator,
}

#[derive(Args)]
pub struct Reject {
    /// Recommendations by id, or the node, rack, feed or loop that they are in
    #[arg(value_name = "ID", required = true)]
    pub ids: Vec<String>,
    /// For how long, if not 24h
    #[arg(long = "for", value_name = "TIME")]
    pub span: Option<Span>,
    #[command(flatten)]
    pub operator: Operator,
}

#[derive(Args)]
pub struct Mark {
    #[command(flatten)]
    pub findings: Reopen,
    /// For how long, such as 4h. Without it, an acknowledgement lasts as long as the finding
    #[arg(long = "for", value_name = "TIME")]
    pub span: Option<Span>,
}

#[derive(Args)]
pub struct Reopen {
    /// As `unstrand findings` lists them
    #[arg(value_name = "ID", required = true)]
    pub ids: Vec<String>,
    #[command(flatten)]
    pub operator: Operator,
}

#[derive(Args)]
pub struct Findings {
    /// Also list those that are silenced, and those of shadow policies
    #[arg(long)]
    pub all: bool,
    #[command(flatten)]
    pub daemon: Daemon,
}

#[derive(Args)]
pub struct Explain {
    /// As `unstrand findings` lists it
    pub id: String,
    #[command(flatten)]
    pub daemon: Daemon,
}

#[derive(Args)]
#[command(after_help = "Unless told otherwise, it looks back an hour.")]
pub struct History {
    /// Such as pdu-1.power, r01.gpu_temp or job/ID.gpu_power
    pub signal: String,
    #[command(flatten)]
    pub period: Period,
    /// Give the mean, least and most of each such step, instead of every reading
    #[arg(long, value_name = "TIME")]
    pub step: Option<Span>,
    /// Print CSV, with numbers unrounded
    #[arg(long, conflicts_with = "json")]
    pub csv: bool,
    #[command(flatten)]
    pub daemon: Daemon,
}

#[derive(Args)]
pub struct Statement {
    #[command(flatten)]
    pub period: Period,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    pub csv: bool,
    #[command(flatten)]
    pub daemon: Daemon,
}

#[derive(Args)]
pub struct Audit {
    /// Only what concerns this entity; a node includes its GPUs
    pub entity: Option<String>,
    /// How many of the latest entries to show
    #[arg(long, value_name = "N", default_value_t = 50)]
    pub last: usize,
    #[command(flatten)]
    pub daemon: Daemon,
}

#[derive(Args)]
pub struct Backup {
    /// An earlier backup there is replaced, once the new one is whole
    pub file: PathBuf,
    /// Read this folder instead, which no daemon may be using
    #[arg(long, value_name = "DIR", conflicts_with_all = ["url", "token_file", "ca"])]
    pub data: Option<PathBuf>,
    #[command(flatten)]
    pub daemon: Daemon,
}

#[derive(Args)]
pub struct Restore {
    /// As `unstrand backup` wrote it
    pub file: PathBuf,
    /// The data folder. What it holds is kept in a folder within it
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA)]
    pub data: PathBuf,
    /// Take a backup that was made under another site name, as before a renaming
    #[arg(long)]
    pub adopt: bool,
}

#[derive(Args)]
pub struct Agent {
    /// This node's id in the site file
    #[arg(long, value_name = "ID")]
    pub node: String,
    #[command(flatten)]
    pub broker: BrokerFlags,
    /// Holds this node's key from `agent-key`, or the site's. Without it, the agent takes no orders
    #[arg(long, value_name = "FILE")]
    pub key_file: Option<PathBuf>,
    #[command(flatten)]
    pub caps: AgentCaps,
    /// Rewritten after each report, for a container's probe
    #[arg(long, value_name = "FILE")]
    pub alive_file: Option<PathBuf>,
    /// How often it reports, up to 5s. `measured` mode needs 1s; else give the source a `stale_after` of three reports
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = report_interval)]
    pub every: Span,
    /// The first level of its topics
    #[arg(long, value_name = "TOPIC", default_value = DEFAULT_PREFIX)]
    pub prefix: String,
}

#[derive(Parser)]
pub struct AgentCaps {
    /// The node's `gpu_cap.safe`, such as 450W. Without it, the agent only reads
    #[arg(long, value_name = "POWER", value_parser = gpu_cap)]
    pub safe_cap: Option<Watts>,
    /// Where it keeps lowered caps across a reboot
    #[arg(long, value_name = "FILE", default_value = "unstrand-agent.json")]
    pub state: PathBuf,
    /// The NVML shared library, if not libnvidia-ml.so.1
    #[arg(long, value_name = "FILE")]
    pub library: Option<PathBuf>,
    /// Its GPUs in the site file's order. Without them, they go by nvidia-smi's index
    #[arg(long, value_name = "UUID,...", value_delimiter = ',')]
    pub uuids: Vec<String>,
}

impl AgentCaps {
    /// Finds these flags in an agent's command line whose other flags are wrong.
    pub fn among(arguments: &[OsString]) -> Option<Self> {
        let mut rest = arguments.iter().skip_while(|argument| *argument != "agent");
        let mut own = vec![rest.next()?];
        while let Some(argument) = rest.next() {
            let flag = argument.to_str().unwrap_or_default();
            let (name, has_value) = flag.split_once('=').map_or((flag, false), |(name, _)| (name, true));
            if ["--safe-cap", "--state", "--library", "--uuids"].contains(&name) {
                own.push(argument);
                own.extend(if has_value { None } else { rest.next() });
            }
        }
        Self::try_parse_from(own).ok()
    }
}

fn daemon_url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(&if text.contains("://") { text.into() } else { format!("http://{text}") }).ok();
    let is_plain = |url: &Url| ["http", "https"].contains(&url.scheme()) && !url.authority().contains('@');
    url.filter(|url| is_plain(url) && (text.contains(':')))
        .ok_or("write host:port, such as 127.0.0.1:9750, or https://host:port")
}

fn watts(text: &str) -> Result<Watts, String> {
    Scalar(text.into()).try_into()
}

fn gpu_cap(text: &str) -> Result<Watts, String> {
    Some(watts(text)?)
        .filter(|cap| (1.0..=5000.0).contains(&cap.0))
        .ok_or("it is for one GPU, so between 1 W and 5 kW".into())
}

/// The interval is at most 5 s, because a cap order must be based on a report from the last ten seconds.
fn report_interval(text: &str) -> Result<Span, String> {
    Some(text.parse()?)
        .filter(|every| (Span::seconds(1)..=Span::seconds(5)).contains(every))
        .ok_or("give from 1s to 5s".into())
}
