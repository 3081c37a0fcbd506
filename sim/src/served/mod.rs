//! The simulated plant, served over real protocols: the building on Modbus TCP, and the GPUs on MQTT.

mod broker;
mod gpu_topics;
mod registers;

use std::collections::HashMap;
use std::net::SocketAddr;

use unstrand_model::entity::Entity;
use unstrand_model::message::Sample;
use unstrand_model::signal::SignalId;

pub use self::broker::Broker;
use self::gpu_topics::{CAP_TOPICS, GpuTopics};
use self::registers::RegisterServer;
use crate::scenario::Scenario;

/// Stops serving Modbus when dropped. The broker lives as long as the process.
pub struct ServedPlant {
    registers: RegisterServer,
    topics: GpuTopics,
    broker: Broker,
}

impl ServedPlant {
    /// Listens on loopback. A port of 0 takes a free one. If it `takes_writes`, they must be taken from it.
    pub async fn start(
        scenario: &Scenario,
        points: &[SignalId],
        modbus_port: u16,
        mqtt_port: u16,
        takes_writes: bool,
    ) -> anyhow::Result<Self> {
        let (on_gpus, in_building): (Vec<_>, Vec<_>) =
            points.iter().partition(|point| matches!(point.entity, Entity::Gpu(_)));
        let broker = Broker::start(mqtt_port)?;
        if takes_writes {
            broker.subscribe(format!("{CAP_TOPICS}/+"));
        }
        Ok(Self {
            registers: RegisterServer::start(&in_building, modbus_port, takes_writes).await?,
            topics: GpuTopics::new(&scenario.site, &on_gpus),
            broker,
        })
    }

    pub fn modbus_address(&self) -> SocketAddr {
        self.registers.address
    }

    pub fn mqtt_address(&self) -> SocketAddr {
        self.broker.address
    }

    /// How many of its points are on Modbus.
    pub fn register_points(&self) -> usize {
        self.registers.point_count()
    }

    pub fn set_registers(&self, samples: &[Sample]) {
        self.registers.set(samples);
    }

    pub fn publish(&self, samples: &[Sample]) {
        let by_point: HashMap<_, _> = samples.iter().map(|sample| (sample.signal, sample)).collect();
        self.topics.messages(&by_point).for_each(|(topic, payload)| self.broker.publish(topic, payload));
    }

    pub fn take_writes(&mut self) -> Vec<(SignalId, f64)> {
        let caps = self.broker.take_messages().filter_map(|message| self.topics.written(message));
        caps.chain(self.registers.take_writes()).collect()
    }

    /// A site file that reads this plant, and with an `act` block, writes to it.
    pub fn site_file(&self, scenario: &Scenario, act: Option<&str>) -> String {
        let (site, tick) = (&scenario.site, scenario.site.tick);
        // A JSON string is a YAML string too, whatever the id holds.
        let line = |(point, keys): (SignalId, String)| {
            format!("      {}: {{ {keys} }}\n", serde_json::Value::from(site.signal_name(point)))
        };
        let mut text = scenario.site_yaml.to_text_without(&["sources", "act"]);
        text += &format!(
            "sources:\n  - id: building\n    kind: modbus\n    address: {}\n",
            self.modbus_address()
        );
        text += &format!("    every: {tick}\n    stale_after: {}\n    timeout: 10s\n    points:\n", tick * 4);
        text.extend(self.registers.site_points(act.is_some()).map(line));
        if !site.gpus.is_empty() {
            text += &format!(
                "  - id: gpus\n    kind: mqtt\n    address: {}\n    stale_after: {}\n    points:\n",
                self.mqtt_address(),
                tick * 5
            );
            text.extend(self.topics.site_points(act.is_some()).map(line));
        }
        text + act.unwrap_or_default()
    }
}
