//! Finds the values of a PDU or a CDU.

use unstrand_model::entity::Entity;
use unstrand_model::signal::Signal::*;

use super::service::Resource;
use super::walk::{Walk, at_most_one};
use super::{Device, WATTS, leaks};
use crate::web::HttpError;

pub(super) async fn find_pdu(walk: &mut Walk<'_>, root: &Resource, device: &Device) -> Result<(), HttpError> {
    let kinds = ["RackPDUs", "FloorPDUs", "PowerShelves"];
    let pdu = only_unit(walk, root, device, ("PowerEquipment", &kinds), "PDU").await?;
    let metrics = walk.follow(&pdu, "Metrics").await?;
    walk.layout.bind(device.entity, metrics.as_ref(), &[(Power, WATTS)]);
    if let (Entity::Feed(_), [inlet]) = (device.entity, &walk.members(&pdu, "Mains").await?[..]) {
        let phases = [
            (CurrentL1, "/PolyPhaseCurrentAmps/Line1/Reading"),
            (CurrentL2, "/PolyPhaseCurrentAmps/Line2/Reading"),
            (CurrentL3, "/PolyPhaseCurrentAmps/Line3/Reading"),
        ];
        walk.layout.bind(device.entity, Some(inlet), &phases);
    }
    Ok(())
}

pub(super) async fn find_cdu(walk: &mut Walk<'_>, root: &Resource, device: &Device) -> Result<(), HttpError> {
    let cdu = only_unit(walk, root, device, ("ThermalEquipment", &["CDUs"]), "CDU").await?;
    let connectors = walk.members(&cdu, "SecondaryCoolantConnectors").await?;
    let connector = at_most_one(connectors, |each| &each.path, "secondary connector")?;
    let places = [
        (SupplyTemp, "/SupplyTemperatureCelsius/Reading"),
        (ReturnTemp, "/ReturnTemperatureCelsius/Reading"),
        (Flow, "/FlowLitersPerMinute/Reading"),
        (Dp, "/DeltaPressurekPa/Reading"),
        (SupplySetpoint, "/SupplyTemperatureControlCelsius/SetPoint"),
        (FlowSetpoint, "/FlowControlLitersPerMinute/SetPoint"),
    ];
    // A `path` may name the connector itself.
    walk.layout.bind(device.entity, connector.as_ref().or(Some(&cdu)), &places);
    let unit = match cdu.path.split_once("/SecondaryCoolantConnectors") {
        Some((unit, _)) => walk.service.get(unit).await?,
        None => cdu,
    };
    leaks::find(walk, &unit, &[Leak, Alarm].map(|signal| signal.of(device.entity))).await
}

/// The unit at the device's `path`, or else the only one in these collections of this part of the service.
async fn only_unit(
    walk: &mut Walk<'_>,
    root: &Resource,
    device: &Device,
    (part, collections): (&str, &[&str]),
    what: &str,
) -> Result<Resource, HttpError> {
    if let Some(path) = &device.path {
        return walk.named(path).await;
    }
    let mut units = Vec::new();
    if let Some(path) = root.link(part) {
        let equipment = walk.service.get(path).await?;
        for collection in collections {
            units.extend(walk.members(&equipment, collection).await?);
        }
    }
    let unit = at_most_one(units, |each| &each.path, what)?;
    unit.ok_or_else(|| format!("it has no {what}; check the `entity`, or give a `path`").into())
}
