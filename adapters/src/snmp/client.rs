//! Requests to one SNMP agent, with errors that say what to check.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use async_snmp::{Error, ErrorStatus, Oid, Retry, UdpTransport, Value};
use futures_util::StreamExt;
use tokio::sync::Mutex;
use unstrand_model::time::Span;

use super::Login;
use crate::address::Address;

/// The limit on the rows of one table.
const MAX_ROWS: usize = 1000;
const VARIABLES_PER_REQUEST: usize = 20;
const START_SPACING: Duration = Duration::from_millis(1);

/// What a device holds. A variable that it lacks is left out.
pub(super) type Values = HashMap<Oid, Value>;

/// All devices share one socket for each local address, so that thousands need no more files than one.
#[derive(Clone, Default)]
pub(super) struct Sockets {
    by_local_address: Arc<Mutex<HashMap<IpAddr, UdpTransport>>>,
    started_devices: Arc<AtomicU32>,
}

impl Sockets {
    /// Spreads the devices of all sources over time, so that their answers do not arrive together and overflow a socket.
    pub async fn wait_to_start(&self) {
        tokio::time::sleep(START_SPACING * self.started_devices.fetch_add(1, Ordering::Relaxed)).await;
    }
}

/// The requests that reading a variable needs.
pub(super) trait Agent {
    async fn get(&self, oids: &[Oid]) -> Result<Values, String>;

    /// The indices of the rows below an OID.
    async fn rows(&self, column: &Oid) -> Result<Vec<Oid>, String>;
}

pub(super) struct Client<'a> {
    inner: async_snmp::Client,
    address: &'a Address,
    login: &'a Login,
    timeout: Span,
}

impl<'a> Client<'a> {
    /// A new client learns a v3 agent's identity anew, which changes when its network card is replaced.
    pub async fn new(
        address: &'a Address,
        login: &'a Login,
        timeout: Span,
        sockets: &Sockets,
    ) -> Result<Self, String> {
        let (auth, target) = (login.auth()?, address.resolve().await?);
        let local: IpAddr = match target.ip() {
            IpAddr::V4(ip) if ip.is_loopback() => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(ip) if ip.is_loopback() => Ipv6Addr::LOCALHOST.into(),
            IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        };
        let failed = |cause: Box<Error>| format!("cannot open a socket for {address}: {cause}");
        let mut sockets = sockets.by_local_address.lock().await;
        if let Entry::Vacant(entry) = sockets.entry(local) {
            entry.insert(UdpTransport::bind(SocketAddr::new(local, 0).to_string()).await.map_err(failed)?);
        }
        let builder = async_snmp::Client::builder(target, auth)
            .strict_source(true)
            .request_timeout(timeout.into())
            .retry(Retry::fixed(1, Duration::ZERO).unwrap_or_default())
            .max_oids_per_request(VARIABLES_PER_REQUEST);
        let inner = builder.build_with(&sockets[&local]).await.map_err(failed)?;
        Ok(Self { inner, address, login, timeout })
    }

    fn explain(&self, error: &Error) -> String {
        let (Self { address, timeout, .. }, keys) = (self, self.login.keys_to_check());
        match error.exchange_source() {
            Error::SharedOperation { source } => self.explain(source),
            Error::Timeout { .. } => format!(
                "{address} gave no answer within {timeout}; check the `address`, the {keys}, and that the device allows SNMP from this machine"
            ),
            Error::Auth { .. } => format!("{address} refused the login; check the {keys}"),
            Error::Report { status, .. } => {
                let cause = status.to_string();
                let cause = cause.split(" (").next().unwrap_or_default();
                format!("{address} refused the login: {cause}; check the {keys}")
            }
            Error::Snmp { status, .. } => {
                format!(
                    "{address} answered with the error {status}; check what it lets this login read, and for v3 whether it demands `privacy`"
                )
            }
            Error::Network { source, .. } => format!("cannot reach {address}: {source}; check the network"),
            other => format!("{address} sent an answer that cannot be used: {other}"),
        }
    }
}

impl Agent for Client<'_> {
    async fn get(&self, oids: &[Oid]) -> Result<Values, String> {
        let mut oids = oids.to_vec();
        while !oids.is_empty() {
            let error = match self.inner.get_many(&oids).await {
                Ok(response) => {
                    let present = response.varbinds.into_iter().filter(|each| !each.value.is_exception());
                    return Ok(present.map(|each| (each.oid, each.value)).collect());
                }
                Err(error) => error,
            };
            // SNMP v1 fails the whole request for the first variable that the device lacks.
            let lacking = match error.exchange_source() {
                Error::Snmp { status: ErrorStatus::NoSuchName, oid: Some(oid), .. } => {
                    oids.iter().position(|asked| *asked == **oid)
                }
                _ => None,
            };
            oids.swap_remove(lacking.ok_or_else(|| self.explain(&error))?);
        }
        Ok(Values::new())
    }

    async fn rows(&self, column: &Oid) -> Result<Vec<Oid>, String> {
        let walk = self.inner.walk(column.clone()).map_err(|error| self.explain(&error))?;
        let (mut walk, mut rows) = (std::pin::pin!(walk), Vec::new());
        while let Some(cell) = walk.next().await {
            if rows.len() == MAX_ROWS {
                return Err(format!(
                    "{} has more than the limit of {MAX_ROWS} rows below {column}; give the OID of one column",
                    self.address
                ));
            }
            let cell = cell.map_err(|error| self.explain(&error))?;
            rows.extend(
                cell.oid.strip_prefix(column).filter(|row| !row.is_empty() && !cell.value.is_exception()),
            );
        }
        Ok(rows)
    }
}
