//! A CDU on Modbus TCP that holds what it is sent, and a daemon that acts on it.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use crate::support::{Folder, eventually};

pub const SETPOINT: usize = 0;
/// The policy asks for the temperature in this register.
pub const WANTED: usize = 2;

#[derive(Default)]
pub struct Cdu {
    /// In tenths of a degree, but for the heartbeat in register 1.
    registers: Mutex<[u16; 3]>,
    pub hangs: AtomicBool,
}

impl Cdu {
    /// Returns the device, and a folder with its site file and a policy in `rules`. The safe supply is 20 °C.
    pub fn start(mode: &str, setpoint: f64, wanted: f64) -> (Arc<Self>, Folder) {
        let (cdu, listener) = (Arc::new(Self::default()), TcpListener::bind("127.0.0.1:0").unwrap());
        cdu.set(SETPOINT, setpoint);
        cdu.set(WANTED, wanted);
        let site = format!(
            "name: hall\ntick: 500ms\ncooling_loops: [{{ id: cdu, supply_temp: {{ min: 15 C, max: 32 C, safe: 20 C }} }}]
act: {{ supply_temp: {{ mode: {mode}, step: 10 K, every: 1s }} }}
sources:
  - id: plant
    kind: modbus
    address: {}
    every: 200ms
    stale_after: 3s
    points:
      cdu.supply_setpoint: {{ holding: 0, type: i16, scale: 0.1, unit: C, writable: true }}
      cdu.heartbeat: {{ holding: 1, type: u16, writable: true }}
      site.wet_bulb: {{ holding: 2, type: i16, scale: 0.1, unit: C }}",
            listener.local_addr().unwrap()
        );
        let served = cdu.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().map_while(Result::ok) {
                let cdu = served.clone();
                std::thread::spawn(move || cdu.serve(stream));
            }
        });
        let policy =
            "const EVERY = \"1s\";\nfn on_cooling_loop(c) { propose_supply_temp(c, c.site.wet_bulb.now); }";
        (cdu, Folder::with(&[("site.yaml", &site), ("rules/warm.rhai", policy)]))
    }

    pub fn set(&self, register: usize, celsius: f64) {
        self.registers.lock().unwrap()[register] = (celsius * 10.0).round() as u16;
    }

    pub fn setpoint(&self) -> f64 {
        f64::from(self.registers.lock().unwrap()[SETPOINT]) / 10.0
    }

    #[track_caller]
    pub fn wait_for_setpoint(&self, celsius: f64) {
        eventually(|| self.setpoint(), |&setpoint| setpoint == celsius);
    }

    /// Answers function 3, which reads registers, and function 6, which writes one.
    fn serve(&self, mut stream: TcpStream) -> std::io::Result<()> {
        loop {
            let mut request = [0; 12];
            stream.read_exact(&mut request)?;
            if self.hangs.load(Ordering::Relaxed) {
                continue;
            }
            let [address, value] = [8, 10].map(|at| u16::from_be_bytes([request[at], request[at + 1]]));
            let mut registers = self.registers.lock().unwrap();
            if request[7] == 6 {
                registers[usize::from(address)] = value;
                stream.write_all(&request)?;
            } else {
                let words = Vec::from_iter(
                    registers[address.into()..][..value.into()].iter().flat_map(|word| word.to_be_bytes()),
                );
                let head = [0, words.len() as u8 + 3, request[6], 3, words.len() as u8];
                stream.write_all(&[&request[..4], &head, &words].concat())?;
            }
        }
    }
}
