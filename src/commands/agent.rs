//! `unstrand agent` runs on a GPU node until it gets a stop signal. `agent-key` derives the node's key.

use std::path::PathBuf;
use std::sync::Once;

use unstrand_adapters::access::Secret;
use unstrand_adapters::agent::{NodeAgent, node_key, site_key};

use crate::cli::operate::Agent;
use crate::daemon::{StopSignal, listen_for_hangups};
use crate::failure::Failure;
use crate::output::Output;
use crate::supervisor::{self, Watchdog};

pub async fn agent(options: Agent) -> Result<(), Failure> {
    let mut stop = StopSignal::listen()?;
    // SIGHUP is ignored: the agent has nothing to reload, and must not be killed while its caps are raised.
    let _hangups = listen_for_hangups()?;
    let (broker, key) = (options.broker.resolve()?, options.key_file.map(Secret::File));
    let mut agent =
        NodeAgent::new(&options.node, broker, &options.prefix, key.as_ref()).map_err(Failure::Usage)?;
    (agent.library, agent.uuids, agent.every) = (options.library, options.uuids, options.every);
    (agent.safe_cap, agent.state_file) = (options.safe_cap.map(|cap| cap.0), options.state);
    let (watchdog, first) = (Watchdog::start(options.alive_file)?, Once::new());
    let on_round = || {
        first.call_once(supervisor::ready);
        watchdog.feed();
    };
    Ok(agent.run(stop.received(), on_round).await?)
}

pub fn key(node: &str, key_file: PathBuf, output: Output) -> Result<(), Failure> {
    let key = node_key(&site_key(&Secret::File(key_file)).map_err(Failure::Usage)?, node);
    Ok(output.result(&serde_json::json!({ "node": node, "key": key }), || key.clone())?)
}
