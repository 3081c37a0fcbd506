//! One connection to a device, with the timeouts and checks that tokio-modbus leaves to its caller.

use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_modbus::client::{Client, Context, tcp};
use tokio_modbus::{ExceptionCode, Request, Response, Slave};

use super::{Config, Table};

pub(super) struct Link<'a> {
    config: &'a Config,
    context: Option<Context>,
}

impl<'a> Link<'a> {
    pub fn new(config: &'a Config) -> Self {
        Self { config, context: None }
    }

    pub fn is_connected(&self) -> bool {
        self.context.is_some()
    }

    /// The outer error is the link's, and says what to check. The inner one is the device's refusal.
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
        self.call(request, |response| match response {
            Response::ReadHoldingRegisters(words) | Response::ReadInputRegisters(words) => {
                Some(words).filter(|words| words.len() == usize::from(count))
            }
            _ => None,
        })
        .await
    }

    /// One register goes by function 6, unless the device knows only function 16.
    pub async fn write(&mut self, start: u16, words: &[u16]) -> Result<Result<(), ExceptionCode>, String> {
        if let [word] = *words {
            // Some devices answer with what they now hold, which is for the read-back to judge.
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
        accept: impl FnOnce(Response) -> Option<T>,
    ) -> Result<Result<T, ExceptionCode>, String> {
        let Config { address, unit_id, timeout: patience, .. } = self.config;
        // The connection is put back only after a proper reply. A late one would pass for the next request's.
        let mut context = match self.context.take() {
            Some(context) => context,
            None => match timeout((*patience).into(), TcpStream::connect(address.to_string())).await {
                Ok(Ok(stream)) => tcp::attach_slave(stream, Slave(*unit_id)),
                Ok(Err(cause)) => {
                    return Err(format!(
                        "cannot connect to {address}: {cause}; check the address and the device"
                    ));
                }
                Err(_) => {
                    return Err(format!(
                        "cannot connect to {address} within {patience}; check the address and the network"
                    ));
                }
            },
        };
        // `call`, because the typed methods panic on a short reply in debug builds.
        let reply = timeout((*patience).into(), context.call(request)).await;
        let reply = match reply.map(|reply| reply.map(|reply| reply.map(accept))) {
            Ok(Ok(Ok(Some(answer)))) => Ok(answer),
            Ok(Ok(Err(exception))) => Err(exception),
            Ok(Err(tokio_modbus::Error::Transport(_))) => {
                return Err(format!("{address} closed the connection or sent no Modbus reply"));
            }
            Ok(_) => {
                return Err(format!(
                    "{address} sent a reply that does not match the request; check that it speaks Modbus TCP"
                ));
            }
            Err(_) => {
                return Err(format!(
                    "unit {unit_id} at {address} gave no reply within {patience}; check `unit_id` and `timeout`"
                ));
            }
        };
        self.context = Some(context);
        Ok(reply)
    }
}
