//! `unstrand sim --serve`: the plant on real protocols, in real time.

use std::path::Path;

use anyhow::Context;
use serde_json::json;
use unstrand_adapters::Clock;
use unstrand_sim::plant::Plant;
use unstrand_sim::scenario::Scenario;
use unstrand_sim::served::ServedPlant;

use crate::cli::Sim;
use crate::daemon::StopSignal;
use crate::failure::Failure;
use crate::output::Output;

pub async fn serve(options: &Sim, output: Output) -> Result<(), Failure> {
    let mut stop = StopSignal::listen()?;
    let scenario = Scenario::open(&options.scenario, Path::new(""))?;
    let clock = Clock::steady();
    // The plant starts one tick in the past, so that readings are available at once.
    let mut plant = Plant::new(&scenario, options.seed, clock.now() - scenario.site.tick);
    let served =
        ServedPlant::start(&scenario, &plant.points(), options.modbus_port, options.mqtt_port, false).await?;
    let mut samples = plant.advance().samples;
    served.set_registers(&samples);

    let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
    let site = options.write_site.clone().unwrap_or(scratch.path().join("site.yaml"));
    std::fs::write(&site, served.site_file(&scenario, None))
        .with_context(|| format!("cannot write {}", site.display()))?;
    let (modbus, mqtt, site) = (served.modbus_address(), served.mqtt_address(), site.display().to_string());
    output.result(&json!({ "modbus": modbus, "mqtt": mqtt, "site": site }), || {
        format!("Serving a simulated hall until Ctrl-C.\n  Modbus TCP  {modbus}\n  MQTT        {mqtt}\n  site file   {site}\nTry: unstrand read {site}")
    })?;

    loop {
        served.set_registers(&samples);
        served.publish(&samples);
        samples = plant.advance().samples;
        tokio::select! {
            () = stop.received() => return Ok(()),
            () = clock.sleep_until(plant.now()) => {}
        }
    }
}
