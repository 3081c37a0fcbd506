//! The daemon without policies, and a client that only parses, side by side on the same MQTT messages.

use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use rumqttc::{Event, Packet, QoS};
use serde_json::{Value, json};

use crate::live::{LiveHall, connect};
use crate::process::{Daemon, Process, cores};
use crate::{figure, measured};

/// With this argument and the broker's port, the benchmark binary runs as the parse-only client.
pub const BARE_CLIENT: &str = "bare-client";
const WARM_UP: Duration = Duration::from_secs(10);
const MEASURED: Duration = Duration::from_secs(60);

pub fn parse_and_discard(port: u16) -> Result<()> {
    let (client, mut connection) = connect(port, BARE_CLIENT);
    client.subscribe("#", QoS::AtMostOnce)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        loop {
            if let Event::Incoming(Packet::Publish(message)) = connection.eventloop.poll().await? {
                std::hint::black_box(serde_json::from_slice::<Value>(&message.payload)?);
            }
        }
    })
}

pub fn measure(hall: &LiveHall) -> Result<()> {
    hall.write_site("storing", &json!({ "sources": hall.sources }))?;
    std::fs::create_dir_all(hall.folder.path().join("none"))?;
    let daemon = Daemon::start(hall.folder.path(), "storing.yaml --data stored --policies none")?;
    let mut bare =
        Process::start(Command::new(std::env::current_exe()?).args([BARE_CLIENT, &hall.port.to_string()]))?;
    std::thread::sleep(WARM_UP);
    let cores = cores([&daemon.process, &bare], || {
        std::thread::sleep(measured(MEASURED));
        Ok(())
    })?;
    ensure!(bare.has_ended()?.is_none(), "the bare client has ended");
    let gpus = hall.site.gpus.len();
    figure(
        gpus,
        "MQTT: unstrand",
        format!("{:.4} cores, {:.0} MB", cores[0], daemon.process.peak_megabytes()?),
    );
    figure(gpus, "MQTT: the bare client", format!("{:.4} cores, {:.0} MB", cores[1], bare.peak_megabytes()?));
    figure(gpus, "MQTT: ratio", format!("{:.2} times its CPU", cores[0] / cores[1]));
    daemon.check_kept_up()
}
