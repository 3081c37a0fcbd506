//! `unstrand agent` runs on a GPU node until it gets a stop signal. `agent-key` derives the node's key.

use std::path::PathBuf;
use std::sync::Once;

use unstrand_adapters::access::Secret;
use unstrand_adapters::agent::{CapSettings, NodeAgent, node_key, site_key};

use crate::cli::operate::{Agent, AgentCaps};
use crate::daemon::{StopSignal, listen_for_hangups};
use crate::failure::Failure;
use crate::output::Output;
use crate::supervisor::{self, Watchdog};

pub async fn agent(options: Agent) -> Result<(), Failure> {
    let mut stop = StopSignal::listen()?;
    // SIGHUP is ignored: the agent has nothing to reload, and must not be killed while its caps are raised.
    let _hangups = listen_for_hangups()?;
    let (caps, key) = (settings(options.caps), options.key_file.map(Secret::File));
    let set_up = || -> Result<_, Failure> {
        let agent = NodeAgent::new(&options.node, options.broker.resolve()?, &options.prefix, key.as_ref());
        Ok((agent.map_err(Failure::Usage)?, Watchdog::start(options.alive_file)?))
    };
    let (mut agent, watchdog) = match set_up() {
        Ok(parts) => parts,
        Err(failure) => {
            set_safe_cap(&caps).await;
            return Err(failure);
        }
    };
    agent.every = options.every;
    let first = Once::new();
    let on_round = || {
        first.call_once(supervisor::ready);
        watchdog.feed();
    };
    Ok(agent.run(&caps, stop.received(), on_round).await?)
}

pub fn settings(AgentCaps { safe_cap, state, library, uuids }: AgentCaps) -> CapSettings {
    CapSettings { library, uuids, safe_cap: safe_cap.map(|cap| cap.0), state_file: state }
}

/// An agent that cannot start still protects its node.
pub async fn set_safe_cap(caps: &CapSettings) {
    if caps.safe_cap.is_some() {
        let is_set = caps.set_safe_cap().await;
        crate::output::note(format_args!(
            "{}",
            if is_set { "The safe cap is set." } else { "The safe cap could not be set; check the driver." }
        ));
    }
}

pub fn key(node: &str, key_file: PathBuf, output: Output) -> Result<(), Failure> {
    let key = node_key(&site_key(&Secret::File(key_file)).map_err(Failure::Usage)?, node);
    Ok(output.result(&serde_json::json!({ "node": node, "key": key }), || key.clone())?)
}
