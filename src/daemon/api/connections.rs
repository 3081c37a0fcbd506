//! Limits the number of open connections. A new one is never refused, since it may carry a stop: an old one makes room.

use std::net::IpAddr;
use std::sync::Arc;

use tokio::task::AbortHandle;

const MAX_CONNECTIONS: usize = 512;
const MAX_PER_ADDRESS: usize = 128;

/// A connection's requests each hold a clone of this while they are in progress.
pub(super) type Activity = Arc<()>;

/// Oldest first.
#[derive(Default)]
pub(super) struct Connections(Vec<Connection>);

struct Connection {
    address: IpAddr,
    task: AbortHandle,
    activity: Activity,
}

impl Connection {
    fn is_idle(&self) -> bool {
        // This list holds one clone, and the connection's service another.
        Arc::strong_count(&self.activity) <= 2
    }
}

impl Connections {
    pub fn add(&mut self, address: IpAddr, task: AbortHandle, activity: Activity) {
        self.0.retain(|each| !each.task.is_finished());
        let count_from = |address: IpAddr| self.0.iter().filter(|each| each.address == address).count();
        let crowded = match count_from(address) {
            MAX_PER_ADDRESS.. => Some(address),
            _ if self.0.len() >= MAX_CONNECTIONS => {
                self.0.iter().map(|each| each.address).max_by_key(|&each| count_from(each))
            }
            _ => None,
        };
        let candidates = self.0.iter().enumerate().filter(|(_, each)| Some(each.address) == crowded);
        if let Some((index, _)) = candidates.min_by_key(|(_, each)| !each.is_idle()) {
            self.0.remove(index).task.abort();
        }
        self.0.push(Connection { address, task, activity });
    }
}
