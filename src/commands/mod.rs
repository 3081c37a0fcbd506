//! One module per command.

mod agent;
mod assess;
mod backup;
mod check;
mod client;
mod demo;
mod discover;
mod init;
mod inspect;
mod operate;
mod plan;
mod policy;
mod read;
mod run;
mod serve_plant;
mod shell_help;
mod sim;
mod sweep;

use anyhow::Context;

use crate::cli::operate::AgentCaps;
use crate::cli::{Cli, Command};
use crate::daemon::openapi;
use crate::failure::Failure;
use crate::output::Output;
use crate::setup::Setup;

pub fn dispatch(cli: Cli) -> Result<(), Failure> {
    let (output, policies) = (Output { json: cli.json }, cli.policies.as_deref());
    match cli.command {
        Command::Check { site } => check::check(&Setup::open(&site, policies)?, output),
        Command::Init(options) => init::init(&options.files, output),
        Command::Discover(options) => block_on(discover::discover(*options, output)),
        Command::Openapi => document(&openapi(), output),
        Command::Schema => document(&crate::setup::schema(), output),
        Command::AgentKey { node, key_file } => agent::key(&node, key_file, output),
        Command::Assess(options) => assess::assess(&Setup::open(&options.site, policies)?, &options, output),
        Command::Read { site, timeout } => {
            block_on(read::read(Setup::open(&site, policies)?, timeout, output))
        }
        Command::Run(options) => block_on(run::run(Setup::open(&options.site, policies)?, &options)),
        Command::Stop(operator) => operate::stop(&operator, output),
        Command::Resume(options) => operate::resume(&options, output),
        Command::Hold(options) => operate::hold(&options, output),
        Command::Approve(options) => operate::approve(&options, output),
        Command::Reject(options) => {
            operate::order_by_ids(&options.operator, "reject", &options.ids, options.span, output)
        }
        Command::Acknowledge(options) => {
            operate::mark("acknowledge", &options.findings, options.span, output)
        }
        Command::Silence(options) => operate::mark("silence", &options.findings, options.span, output),
        Command::Reopen(options) => operate::mark("reopen", &options, None, output),
        Command::Status(daemon) => inspect::status(&daemon, output),
        Command::Findings(options) => inspect::findings(&options, output),
        Command::Explain(options) => inspect::explain(&options, output),
        Command::History(options) => inspect::history(&options, output),
        Command::Statement(options) => inspect::statement(&options, output),
        Command::Audit(options) => operate::audit(&options, output),
        Command::Backup(options) => backup::backup(&options, output),
        Command::Restore(options) => backup::restore(&options, output),
        Command::Agent(options) => block_on(agent::agent(options)),
        Command::Sim(options) if let Some(runs) = options.sweep => {
            sweep::sweep(&options, runs, policies, output)
        }
        Command::Sim(options) if options.serve => block_on(serve_plant::serve(&options, output)),
        Command::Sim(options) => sim::compare(&options, policies, output),
        Command::Demo(options) => block_on(demo::demo(&options, policies, output)),
        Command::Plan(options) => plan::plan(&options, policies, output),
        Command::Policy(command) => policy::dispatch(command, policies, output),
        Command::Completions { shell } => shell_help::completions(shell, output),
        Command::Man { dir } => shell_help::man(&dir, output),
    }
}

/// Reports a wrong command line, and exits. If it was an agent's, the safe cap is set first.
pub fn refuse(error: &clap::Error) -> ! {
    let caps = AgentCaps::among(&Vec::from_iter(std::env::args_os())).filter(|_| error.use_stderr());
    if let Some(caps) = caps.map(agent::settings) {
        _ = block_on(async {
            agent::set_safe_cap(&caps).await;
            Ok(())
        });
    }
    error.exit()
}

fn document(document: &serde_json::Value, output: Output) -> Result<(), Failure> {
    Ok(output.result(document, || format!("{document:#}"))?)
}

fn block_on<T>(command: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    // A source may keep a connection to each node, and the usual soft limit is only 1,024 open files.
    _ = rlimit::increase_nofile_limit(u64::MAX);
    let runtime = tokio::runtime::Runtime::new().context("cannot start the runtime")?;
    let result = runtime.block_on(command);
    // A name look-up that hangs must not hold up the exit.
    runtime.shutdown_background();
    result
}
