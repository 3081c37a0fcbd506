//! `unstrand agent`: runs on a GPU node until it is told to end.

use unstrand_adapters::agent::NodeAgent;

use crate::cli::operate::Agent;
use crate::daemon::StopSignal;
use crate::failure::Failure;

pub async fn agent(options: Agent) -> Result<(), Failure> {
    let mut stop = StopSignal::listen()?;
    let mut agent =
        NodeAgent::new(&options.node, &options.broker, &options.prefix).map_err(Failure::Usage)?;
    (agent.library, agent.uuids) = (options.library, options.uuids);
    (agent.safe_cap, agent.state_file) = (options.safe_cap.map(|cap| cap.0), options.state);
    Ok(agent.run(stop.received()).await?)
}
