//! Parses the building system's metadata and maps each point to a meaning. Topic paths are never parsed.

use serde::Deserialize;
use unstrand_model::entity::EntityKind;
use unstrand_model::signal::Signal;
use unstrand_model::yaml::Scalar;

use crate::mqtt::payload::MAX_PAYLOAD_BYTES;

const OUTDOORS: [&str; 3] = ["outdoor", "outside", "exterior"];

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    pub object_type: String,
    pub(super) point_type: String,
    pub(super) eng_unit: Option<String>,
    object_id: Option<Scalar>,
    associate_id: Option<Scalar>,
    rack_location_id: Option<Scalar>,
    serves_id: Option<Vec<Scalar>>,
    process_area: Option<Vec<String>>,
    is_setpoint: Option<bool>,
    pub integration: Option<String>,
    phase: Option<Scalar>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Meaning {
    /// A reading of the entity that has the point's id.
    Reading(EntityKind, Signal),
    /// The room's `air_temp` or `humidity`, from which its dew point follows.
    Air(Signal),
    /// This point and the next two are written by the integration that their metadata names.
    SupplyRequest,
    OwnHeartbeat,
    OwnEcho,
    BmsHeartbeat,
    BmsEcho,
}

impl Metadata {
    pub(super) fn parse(payload: &[u8]) -> Option<Self> {
        serde_json::from_slice(Some(payload).filter(|payload| payload.len() <= MAX_PAYLOAD_BYTES)?).ok()
    }

    /// The object's id. It is empty for a component that is identified only by its parent.
    pub fn id(&self) -> &str {
        self.rack_location_id.as_ref().or(self.object_id.as_ref()).map_or("", |id| &id.0)
    }

    /// The object that a component without an id of its own belongs to.
    pub(super) fn associate(&self) -> Option<&str> {
        self.associate_id.as_ref().map(|id| id.0.as_str())
    }

    pub fn serves(&self) -> impl Iterator<Item = &str> {
        self.serves_id.iter().flatten().map(|id| id.0.as_str())
    }

    pub(super) fn areas(&self) -> &[String] {
        self.process_area.as_deref().unwrap_or_default()
    }

    pub fn meaning(&self) -> Option<Meaning> {
        Some(match (&*self.object_type, &*self.point_type) {
            ("System", "HeartbeatTimestampBms") => Meaning::BmsHeartbeat,
            ("System", "HeartbeatEchoBms") => Meaning::BmsEcho,
            ("System", "HeartbeatTimestampIntegration") => Meaning::OwnHeartbeat,
            ("System", "HeartbeatEchoIntegration") => Meaning::OwnEcho,
            ("CDU" | "GenericObject", "LiquidTemperatureSpRequest")
                if self.areas().is_empty() || self.is_in(&["secondary", "supply"]) =>
            {
                Meaning::SupplyRequest
            }
            ("Rack", point) => Meaning::Reading(EntityKind::Rack, rack_signal(point)?),
            ("PowerMeter", point) => Meaning::Reading(EntityKind::Feed, self.meter_signal(point)?),
            ("CDU", point) => Meaning::Reading(EntityKind::CoolingLoop, self.cdu_signal(point)?),
            ("Sensor", "AirTemperature") if self.is_indoor_reading() => Meaning::Air(Signal::AirTemp),
            ("Sensor", "AirRelativeHumidity") if self.is_indoor_reading() => Meaning::Air(Signal::Humidity),
            _ => return None,
        })
    }

    fn meter_signal(&self, point: &str) -> Option<Signal> {
        let phase = self.phase.as_ref().map(|Scalar(phase)| phase.to_uppercase());
        Some(match (point, phase.as_deref()) {
            ("ActivePower", None) => Signal::Power,
            ("Voltage", None) => Signal::LineVoltage,
            ("CurrentLimit", _) => Signal::CurrentLimit,
            ("PhaseCurrent", Some("A" | "1")) => Signal::CurrentL1,
            ("PhaseCurrent", Some("B" | "2")) => Signal::CurrentL2,
            ("PhaseCurrent", Some("C" | "3")) => Signal::CurrentL3,
            _ => return None,
        })
    }

    /// Only a CDU's secondary side is the cooling loop. A point with a further area, such as a filter, is
    /// not.
    fn cdu_signal(&self, point: &str) -> Option<Signal> {
        let (is_supply, is_return) =
            (self.is_in(&["secondary", "supply"]), self.is_in(&["secondary", "return"]));
        let is_loop = self.is_in(&["secondary"]) || is_supply || is_return;
        Some(match (point, self.is_setpoint == Some(true)) {
            ("LeakDetect", _) => Signal::Leak,
            ("LiquidTemperature", false) if is_supply => Signal::SupplyTemp,
            ("LiquidTemperature", true) if is_supply => Signal::SupplySetpoint,
            ("LiquidTemperature", false) if is_return => Signal::ReturnTemp,
            ("LiquidFlow", false) if is_loop => Signal::Flow,
            ("LiquidFlow", true) if is_loop => Signal::FlowSetpoint,
            ("LiquidDifferentialPressure", false) if is_loop => Signal::Dp,
            ("LiquidDifferentialPressure", true) if is_loop => Signal::DpSetpoint,
            _ => return None,
        })
    }

    /// Whether the point's areas are exactly `wanted`. Areas are free text, so one wrong letter is tolerated.
    fn is_in(&self, wanted: &[&str]) -> bool {
        let has = |word: &&str| {
            self.areas()
                .iter()
                .any(|area| area.len() < 20 && strsim::osa_distance(&area.to_lowercase(), word) <= 1)
        };
        self.areas().len() == wanted.len() && wanted.iter().all(has)
    }

    fn is_indoor_reading(&self) -> bool {
        let is_outdoors = |area: &String| OUTDOORS.iter().any(|word| area.to_lowercase().contains(word));
        self.is_setpoint != Some(true) && !self.areas().iter().any(is_outdoors)
    }
}

fn rack_signal(point: &str) -> Option<Signal> {
    Some(match point {
        "RackPower" => Signal::Power,
        "RackLiquidSupplyTemperature" => Signal::SupplyTemp,
        "RackLiquidReturnTemperature" => Signal::ReturnTemp,
        "RackLiquidFlow" => Signal::Flow,
        "RackLeakDetect" => Signal::Leak,
        "RackLeakSensorFault" | "RackLiquidIsolationStatus" | "RackElectricalIsolationStatus" => {
            Signal::Alarm
        }
        _ => return None,
    })
}
