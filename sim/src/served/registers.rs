//! A Modbus TCP server. Each point is an `f32` in two registers, high word first, from address 0.

use std::future::{Ready, ready};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, PoisonError, RwLock, mpsc};

use anyhow::{Context, ensure};
use indexmap::IndexSet;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_modbus::server::Service;
use tokio_modbus::server::tcp::Server;
use tokio_modbus::{ExceptionCode, Request, Response};
use unstrand_model::message::Sample;
use unstrand_model::signal::SignalId;
use unstrand_model::units::Dimension;

pub(super) struct RegisterServer {
    pub address: SocketAddr,
    points: IndexSet<SignalId>,
    registers: Registers,
    writes: mpsc::Receiver<(usize, f32)>,
    _task: JoinSet<std::io::Result<()>>,
}

#[derive(Clone)]
struct Registers {
    words: Arc<RwLock<Vec<u16>>>,
    /// The channel for written values, each with its point's index. If it is `None`, the server is read-only.
    writes: Option<mpsc::Sender<(usize, f32)>>,
}

impl RegisterServer {
    pub async fn start(points: &[SignalId], port: u16, takes_writes: bool) -> anyhow::Result<Self> {
        ensure!(
            points.len() <= 1 << 15,
            "the hall has more points than one Modbus device can hold; serve a smaller one"
        );
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
            .await
            .with_context(|| format!("cannot serve Modbus on port {port}; choose another"))?;
        let address = listener.local_addr()?;
        // Registers hold all ones, which means "not available", until the first reading.
        let (words, (writer, writes)) =
            (Arc::new(RwLock::new(vec![u16::MAX; 2 * points.len()])), mpsc::channel());
        let registers = Registers { words, writes: takes_writes.then_some(writer) };
        let (service, mut task) = (registers.clone(), JoinSet::new());
        task.spawn(async move {
            let accept = |stream, _| ready(Ok(Some((service.clone(), stream))));
            Server::new(listener)
                .serve(&accept, |cause| tracing::debug!("a Modbus client was dropped: {cause}"))
                .await
        });
        Ok(Self { address, points: points.iter().copied().collect(), registers, writes, _task: task })
    }

    pub fn point_count(&self) -> usize {
        self.points.len()
    }

    pub fn set(&self, samples: &[Sample]) {
        let mut registers = self.registers.words.write().unwrap_or_else(PoisonError::into_inner);
        for (index, sample) in
            samples.iter().filter_map(|sample| Some((self.points.get_index_of(&sample.signal)?, sample)))
        {
            let bits =
                (sample.value.map_or(f64::NAN, |value| value / unit(sample.signal).1) as f32).to_bits();
            registers[2 * index..][..2].copy_from_slice(&[(bits >> 16) as u16, bits as u16]);
        }
    }

    /// What clients have written since the last call.
    pub fn take_writes(&self) -> impl Iterator<Item = (SignalId, f64)> {
        let written = self.writes.try_iter().filter(|(_, value)| value.is_finite());
        written.filter_map(|(index, value)| {
            self.points.get_index(index).map(|&point| (point, f64::from(value) * unit(point).1))
        })
    }

    /// Each point, with the YAML keys that map it in a site file.
    pub fn site_points(&self, is_writable: bool) -> impl Iterator<Item = (SignalId, String)> {
        self.points.iter().enumerate().map(move |(index, &point)| {
            let writable = if is_writable && point.signal.is_settable() { ", writable: true" } else { "" };
            (point, format!("holding: {}, type: f32, unit: {}{writable}", 2 * index, unit(point).0))
        })
    }
}

/// A point's unit on the wire, and the factor that converts it to the signal's own unit.
fn unit(point: SignalId) -> (&'static str, f64) {
    match point.signal.dimension() {
        Dimension::Power => ("kW", 1000.0),
        other => (other.symbol(), 1.0),
    }
}

impl Service for Registers {
    type Request = Request<'static>;
    type Response = Response;
    type Exception = ExceptionCode;
    type Future = Ready<Result<Response, ExceptionCode>>;

    fn call(&self, request: Self::Request) -> Self::Future {
        let read = |start: u16, count: u16| {
            let registers = self.words.read().unwrap_or_else(PoisonError::into_inner);
            let words = registers
                .get(usize::from(start)..usize::from(start) + usize::from(count))
                .ok_or(ExceptionCode::IllegalDataAddress)?;
            if (1..=125).contains(&count) { Ok(words.to_vec()) } else { Err(ExceptionCode::IllegalDataValue) }
        };
        ready(match request {
            Request::ReadHoldingRegisters(start, count) => {
                read(start, count).map(Response::ReadHoldingRegisters)
            }
            Request::ReadInputRegisters(start, count) => read(start, count).map(Response::ReadInputRegisters),
            Request::WriteMultipleRegisters(start, words)
                if let (Some(writes), &[high, low], 0) = (&self.writes, &*words, start % 2) =>
            {
                _ = writes
                    .send((usize::from(start / 2), f32::from_bits(u32::from(high) << 16 | u32::from(low))));
                Ok(Response::WriteMultipleRegisters(start, 2))
            }
            _ => Err(ExceptionCode::IllegalFunction),
        })
    }
}
