//! The cases that no recording has. Each device is written from its maker's MIB.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;

use async_snmp::{Oid, Value};
use futures_util::FutureExt;
use unstrand_model::entity::FeedId;
use unstrand_model::message::Fault;
use unstrand_model::signal::Signal;
use unstrand_model::time::{Span, Time};

use super::MappedPoint;
use super::client::{Agent, Values};
use super::poll::Reader;
use super::profile::{BUILT_IN, Profile};

#[derive(Default)]
struct Device(RefCell<BTreeMap<Oid, i32>>);

impl Device {
    /// Each of `values` is `OID=number`, with the OID below `root`. Without a number, the variable is removed.
    fn set(&self, root: &str, values: &str) -> &Self {
        for (oid, value) in values.split_whitespace().map(|each| each.split_once('=').unwrap()) {
            let oid = Oid::parse(&format!("{root}.{oid}")).unwrap();
            match value.parse() {
                Ok(value) => self.0.borrow_mut().insert(oid, value),
                Err(_) => self.0.borrow_mut().remove(&oid),
            };
        }
        self
    }
}

impl Agent for Device {
    async fn get(&self, oids: &[Oid]) -> Result<Values, String> {
        Ok(oids
            .iter()
            .filter_map(|oid| Some((oid.clone(), Value::Integer(*self.0.borrow().get(oid)?))))
            .collect())
    }

    async fn rows(&self, column: &Oid) -> Result<Vec<Oid>, String> {
        Ok(self.0.borrow().keys().filter_map(|oid| oid.strip_prefix(column)).collect())
    }
}

fn points(profile: &str, unit: u32) -> Vec<MappedPoint> {
    Profile::open(profile, &[], Path::new("")).unwrap().points_of(FeedId::new(0).into(), unit).unwrap()
}

fn read(reader: &mut Reader, device: &Device, minute: i64, signal: Signal) -> Option<Result<f64, Fault>> {
    let readings = reader.read(device, Time(0) + Span::minutes(minute)).now_or_never().unwrap().unwrap();
    readings
        .into_iter()
        .find(|(id, _)| id.signal == signal)
        .map(|(_, reading)| reading.map_err(|flaw| flaw.0))
}

const UPS: &str = "1.3.6.1.2.1.33.1.4";

#[test]
fn no_profile_makes_a_number_of_a_device_without_its_tables() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../profiles/snmp");
    assert_eq!(std::fs::read_dir(folder).unwrap().count(), BUILT_IN.len());
    for (profile, _) in BUILT_IN {
        let points = points(profile, 1);
        let readings =
            Reader::new(&points).read(&Device::default(), Time(0)).now_or_never().unwrap().unwrap();
        let faults = readings.into_iter().map(|(id, reading)| (id.signal, reading.map_err(|flaw| flaw.0)));
        assert_eq!(Vec::from_iter(faults), [(Signal::Power, Err(Fault::Unsupported))], "{profile}");
    }
}

#[test]
fn a_sum_that_lacks_a_phase_has_no_value() {
    let (points, device) = (points("rfc1628-ups", 1), Device::default());
    let mut reader = Reader::new(&points);
    let mut power =
        |minute, values| read(&mut reader, device.set(UPS, values), minute, Signal::Power).unwrap();
    assert_eq!(power(0, "3.0=3 4.1.4.1=100 4.1.4.2=200"), Err(Fault::Lost));
    assert_eq!(power(1, "4.1.4.3=300"), Ok(600.0));
    assert_eq!(power(2, "4.1.4.2=-1"), Err(Fault::NotAvailable));
    assert_eq!(power(3, "3.0= 4.1.4.2="), Err(Fault::Lost));
    assert_eq!(power(60, ""), Err(Fault::Lost));
}

#[test]
fn a_ups_tells_its_battery_from_its_bypass() {
    let points = points("rfc1628-ups", 1);
    let flags = |source: u8| {
        let device = Device::default();
        device.set(UPS, &format!("1.0={source}"));
        [Signal::OnBattery, Signal::OnBypass, Signal::Off]
            .map(|signal| read(&mut Reader::new(&points), &device, 0, signal).and_then(Result::ok))
    };
    let expected = [[0.0, 0.0, 1.0], [0.0, 0.0, 0.0], [0.0, 1.0, 0.0], [1.0, 0.0, 0.0]];
    assert_eq!(([2, 3, 4, 5].map(flags), flags(1)), (expected.map(|row| row.map(Some)), [None; 3]));
}

#[test]
fn a_scale_is_read_from_the_device_with_each_value() {
    let (points, device) = (points("raritan-pdu", 2), Device::default());
    let mut reader = Reader::new(&points);
    let mut power =
        |values| read(&mut reader, device.set("1.3.6.1.4.1.13742.6", values), 0, Signal::Power).unwrap();
    assert_eq!(power("5.2.3.1.4.1.1.5=7 5.2.3.1.4.2.1.5=2425 3.3.4.1.7.2.1.5=1"), Ok(242.5));
    assert_eq!(power("3.3.4.1.7.2.1.5=0"), Ok(2425.0));
    assert_eq!(power("3.3.4.1.7.2.1.5="), Err(Fault::Lost));
    assert_eq!(power("3.3.4.1.7.2.1.5=0 5.2.3.1.3.2.1.5=-1"), Err(Fault::NotAvailable));
}

#[test]
fn a_renumbered_unit_is_not_taken_for_another() {
    let (points, device) = (points("apc-pdu", 1), Device::default());
    let mut reader = Reader::new(&points);
    let mut power = |minute, values| {
        read(&mut reader, device.set("1.3.6.1.4.1.318.1.1.26.4.3.1", values), minute, Signal::Power).unwrap()
    };
    assert_eq!(power(0, "2.1=1 2.2=2 5.1=100 5.2=300"), Ok(1000.0));
    assert_eq!(power(1, "2.1=2 2.2=1"), Err(Fault::Lost));
    assert_eq!(power(2, ""), Ok(3000.0));
}
