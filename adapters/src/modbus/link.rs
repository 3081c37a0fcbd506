//! One unit's use of its gateway's connection, with the timeouts and checks that tokio-modbus leaves to its
//! caller.

use std::sync::Arc;
use std::time::Duration;

use tokio::io::{copy, sink};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_modbus::client::{Client, Context, rtu, tcp};
use tokio_modbus::slave::SlaveContext;
use tokio_modbus::{ExceptionCode, Request, Response, Slave};

use super::gateway::{Gateway, Probe};
use super::{Framing, Table, Unit};
use crate::latest_queue::Fence;

/// One in this many probes waits for the full timeout, in case the unit is merely slow.
const FULL_TIMEOUT_EVERY: u32 = 10;
const BUFFER_DRAIN_TIME: Duration = Duration::from_millis(50);

pub(super) struct Link<'a> {
    unit: &'a Unit,
    gateway: &'a Arc<Gateway>,
    /// The number of consecutive requests that the unit has not answered.
    unanswered: u32,
    fence: Fence,
}

impl<'a> Link<'a> {
    pub fn new(unit: &'a Unit, gateway: &'a Arc<Gateway>) -> Self {
        Self { unit, gateway, unanswered: 0, fence: Fence::default() }
    }

    pub fn behind(self, fence: Fence) -> Self {
        Self { fence, ..self }
    }

    /// Whether the unit is silent and shares its connection with other units.
    fn is_blocking_others(&self) -> bool {
        self.unanswered > 0 && Arc::strong_count(self.gateway) > 1
    }

    /// Waits until the unit may be read. For a silent unit, returns a guard to hold during the read.
    pub async fn turn(&self) -> Option<Probe> {
        if self.is_blocking_others() { Some(self.gateway.probe().await) } else { None }
    }

    fn request_timeout(&self) -> Duration {
        let whole = Duration::from(self.unit.timeout);
        let is_probe = self.is_blocking_others() && !self.unanswered.is_multiple_of(FULL_TIMEOUT_EVERY);
        if is_probe { whole.min(self.gateway.probe_timeout()) } else { whole }
    }

    /// The outer error is a connection failure, with advice. The inner error is the device's Modbus
    /// exception.
    pub async fn read(
        &mut self,
        table: Table,
        start: u16,
        count: u16,
    ) -> Result<Result<Vec<u16>, ExceptionCode>, String> {
        let request = match table {
            Table::Holding => Request::ReadHoldingRegisters(start, count),
            Table::Input => Request::ReadInputRegisters(start, count),
        };
        let _queue = self.gateway.readers.lock().await;
        self.call(request, |response| match response {
            Response::ReadHoldingRegisters(words) | Response::ReadInputRegisters(words) => {
                Some(words).filter(|words| words.len() == usize::from(count))
            }
            _ => None,
        })
        .await
    }

    /// A single register is written with function 6, or with function 16 if the device rejects that function.
    pub async fn write(&mut self, start: u16, words: &[u16]) -> Result<Result<(), ExceptionCode>, String> {
        if let [word] = *words {
            // Some devices reply with the value that they now hold. The read-back checks the value, so ignore
            // it here.
            let echoes = |response| {
                matches!(response, Response::WriteSingleRegister(at, _) if at == start).then_some(())
            };
            match self.call(Request::WriteSingleRegister(start, word), echoes).await? {
                Err(ExceptionCode::IllegalFunction) => {}
                answer => return Ok(answer),
            }
        }
        let echoes = |response| {
            (response == Response::WriteMultipleRegisters(start, words.len() as u16)).then_some(())
        };
        self.call(Request::WriteMultipleRegisters(start, words.into()), echoes).await
    }

    /// `accept` gives `None` for a response that does not answer the request.
    async fn call<T>(
        &mut self,
        request: Request<'_>,
        accept: impl Fn(Response) -> Option<T>,
    ) -> Result<Result<T, ExceptionCode>, String> {
        let reply = self.exchange(request, accept, self.request_timeout()).await;
        let is_silent = reply.as_ref().map_or(true, |reply| reply.as_ref().is_err_and(is_out_of_reach));
        self.unanswered = if is_silent { self.unanswered.saturating_add(1) } else { 0 };
        reply
    }

    async fn exchange<T>(
        &self,
        request: Request<'_>,
        accept: impl Fn(Response) -> Option<T>,
        patience: Duration,
    ) -> Result<Result<T, ExceptionCode>, String> {
        let Unit { address, framing, unit_id, timeout: whole, .. } = self.unit;
        let mut connection = self.gateway.connection.lock().await;
        loop {
            // The connection is reused only after a valid reply. A late reply would be mistaken for the next
            // one.
            let open = connection.open.take().filter(|(_, its)| its == framing);
            let was_open = open.is_some();
            let mut context = match open {
                Some((context, _)) => context,
                None => self.connect(connection.late_reply_until).await?,
            };
            // The wait for the gateway and for a connection may have outlasted our lease.
            if !self.fence.is_open() {
                connection.open = Some((context, *framing));
                return Err("this controller is no longer the active one".into());
            }
            context.set_slave(Slave(*unit_id));
            let started = Instant::now();
            connection.late_reply_until = Some(started + patience * 2);
            // Use `call`, because the typed methods panic on a short reply in debug builds.
            let reply = timeout(patience, context.call(request.clone())).await;
            let reply = match reply.map(|reply| reply.map(|reply| reply.map(&accept))) {
                Ok(Ok(Ok(Some(answer)))) => {
                    self.gateway.note_reply(started.elapsed());
                    Ok(answer)
                }
                Ok(Ok(Err(exception))) => Err(exception),
                // Some gateways close an idle connection. Repeating the request is harmless.
                Ok(Err(tokio_modbus::Error::Transport(_))) if was_open => continue,
                Ok(Err(tokio_modbus::Error::Transport(_))) => {
                    return Err(format!("{address} closed the connection or sent no Modbus reply"));
                }
                Ok(_) => {
                    return Err(format!(
                        "{address} sent a reply that does not match the request; check its `framing`"
                    ));
                }
                Err(_) => {
                    return Err(format!(
                        "unit {unit_id} at {address} gave no reply within {whole}; check `unit_id`, `framing` and `timeout`"
                    ));
                }
            };
            (connection.open, connection.late_reply_until) = (Some((context, *framing)), None);
            return Ok(reply);
        }
    }

    /// A serial frame does not say which request it answers, and a gateway may pass a late one to the next connection. So
    /// whatever comes before `late_reply_until` is discarded.
    async fn connect(&self, late_reply_until: Option<Instant>) -> Result<Context, String> {
        let Unit { address, framing, timeout: patience, .. } = self.unit;
        match timeout((*patience).into(), TcpStream::connect(address.to_string())).await {
            Ok(Ok(stream)) if *framing == Framing::Tcp => Ok(tcp::attach(stream)),
            Ok(Ok(mut stream)) => {
                // A gateway may also hand over what it has buffered as soon as we connect.
                let until =
                    late_reply_until.unwrap_or_else(Instant::now).max(Instant::now() + BUFFER_DRAIN_TIME);
                _ = timeout_at(until, copy(&mut stream, &mut sink())).await;
                Ok(rtu::attach(stream))
            }
            Ok(Err(cause)) => {
                Err(format!("cannot connect to {address}: {cause}; check the address and the device"))
            }
            Err(_) => Err(format!(
                "cannot connect to {address} within {patience}; check the address and the network"
            )),
        }
    }
}

/// Whether the exception comes from a gateway that cannot reach the unit.
pub(super) fn is_out_of_reach(code: &ExceptionCode) -> bool {
    matches!(code, ExceptionCode::GatewayPathUnavailable | ExceptionCode::GatewayTargetDevice)
}
