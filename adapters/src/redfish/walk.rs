//! Finds where a device keeps each value, since every maker names its resources differently.

use unstrand_model::entity::{Entity, GpuId};
use unstrand_model::signal::Signal::{self, *};
use unstrand_model::signal::SignalId;
use unstrand_model::site::Site;

use super::binding::Binding;
use super::service::{ROOT, Resource, Service};
use super::{Device, Limit};
use crate::point::Point;
use crate::web::HttpError;

pub(super) const SERVER_LIMIT: &str = "/PowerControl/0/PowerLimit/LimitInWatts";
const GPU_LIMIT: &str = "/PowerLimitWatts/SetPoint";
const WATTS: &str = "/PowerWatts/Reading";

#[derive(Default)]
pub(super) struct Layout {
    pub bindings: Vec<Binding>,
    /// With `limit: server`, the path of the resource that holds the limit.
    pub server_limit: Option<String>,
    /// Why the device's GPUs are left out, if they are.
    pub problem: Option<String>,
}

impl Layout {
    pub async fn find(
        service: Service<'_>,
        device: &Device,
        limit: Limit,
        site: &Site,
    ) -> Result<Self, HttpError> {
        let (mut layout, root) = (Self::default(), service.get(&format!("{ROOT}/")).await?);
        match device.entity {
            Entity::Node(node) => {
                let mut chassis = candidates(service, device, &root, &["Chassis"]).await?;
                let is_metered = |each: &Resource| {
                    each.json["EnvironmentMetrics"].is_object() || each.json["Power"].is_object()
                };
                chassis.retain(|each| {
                    device.path.is_some() || (is_metered(each) && each.json["Links"]["ContainedBy"].is_null())
                });
                let chassis = exactly_one(chassis, "chassis with a power reading")?;
                layout.add_server(service, &chassis, device.entity, limit).await?;
                let systems = service.members(&root, "Systems").await?;
                layout.add_gpus(service, &systems, &chassis, &site[node].gpus, limit).await?;
            }
            Entity::CoolingLoop(_) => {
                let equipment = service.follow(&root, "ThermalEquipment").await?.unwrap_or(root);
                let cdu = exactly_one(candidates(service, device, &equipment, &["CDUs"]).await?, "CDU")?;
                layout.add_cdu(service, &cdu, device.entity).await?;
            }
            _ => {
                let equipment = service.follow(&root, "PowerEquipment").await?.unwrap_or(root);
                let pdus =
                    candidates(service, device, &equipment, &["RackPDUs", "FloorPDUs", "PowerShelves"])
                        .await?;
                layout.add_pdu(service, &exactly_one(pdus, "PDU")?, device.entity).await?;
            }
        }
        layout
            .bindings
            .retain(|found| device.listed.iter().all(|listed| listed.point.signal != found.point.signal));
        layout.bindings.extend(device.listed.iter().cloned());
        layout.bindings.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(layout)
    }

    pub fn binding(&self, id: SignalId) -> Option<&Binding> {
        self.bindings.iter().find(|binding| binding.point.signal == id)
    }

    /// Binds each of `places` that the resource has, and returns whether there were any.
    fn bind(
        &mut self,
        entity: impl Into<Entity> + Copy,
        resource: Option<&Resource>,
        places: &[(Signal, &str)],
    ) -> bool {
        let (Some(resource), before) = (resource, self.bindings.len()) else { return false };
        for &(signal, pointer) in
            places.iter().filter(|(_, pointer)| resource.json.pointer(pointer).is_some())
        {
            self.bindings.push(Binding {
                point: Point::plain(signal.of(entity)),
                path: resource.path.clone(),
                pointer: pointer.into(),
            });
        }
        self.bindings.len() > before
    }

    async fn add_server(
        &mut self,
        service: Service<'_>,
        chassis: &Resource,
        node: Entity,
        limit: Limit,
    ) -> Result<(), HttpError> {
        let is_metered =
            self.bind(node, service.follow(chassis, "EnvironmentMetrics").await?.as_ref(), &[(Power, WATTS)]);
        if is_metered && limit == Limit::Gpu {
            return Ok(());
        }
        let legacy = service.follow(chassis, "Power").await?;
        if !is_metered {
            self.bind(node, legacy.as_ref(), &[(Power, "/PowerControl/0/PowerConsumedWatts")]);
        }
        self.server_limit = legacy
            .filter(|power| limit == Limit::Server && power.json.pointer(SERVER_LIMIT).is_some())
            .map(|power| power.path);
        Ok(())
    }

    async fn add_gpus(
        &mut self,
        service: Service<'_>,
        systems: &[Resource],
        chassis: &Resource,
        gpus: &[GpuId],
        limit: Limit,
    ) -> Result<(), HttpError> {
        let mut found = Vec::new();
        for system in systems {
            found.extend(service.members(system, "Processors").await?);
        }
        found.retain(|each| {
            each.json["ProcessorType"] == "GPU" && each.json["EnvironmentMetrics"].is_object()
        });
        // A GPU baseboard can be a system that the server's chassis does not link to, so the chassis's links
        // are used as a filter only if they lead to GPUs.
        let own = chassis.json["Links"]["ComputerSystems"].as_array().into_iter().flatten();
        let own: Vec<_> = own
            .filter_map(|link| Some(format!("{}/", link["@odata.id"].as_str()?.trim_end_matches('/'))))
            .collect();
        let is_own = |gpu: &Resource| own.iter().any(|system| gpu.path.starts_with(system));
        if found.iter().any(is_own) {
            found.retain(is_own);
        }
        if !found.is_empty() && found.len() != gpus.len() {
            self.problem = Some(format!(
                "it has {} GPUs, and the site file lists {}; correct `gpus`, or look for a lost GPU",
                found.len(),
                gpus.len()
            ));
            return Ok(());
        }
        // Sort by length first, so that GPU_2 comes before GPU_10.
        found.sort_by(|a, b| (a.path.len(), &a.path).cmp(&(b.path.len(), &b.path)));
        for (processor, &gpu) in found.iter().zip(gpus) {
            let metrics = service.follow(processor, "EnvironmentMetrics").await?;
            self.bind(gpu, metrics.as_ref(), &[(Power, WATTS), (Temp, "/TemperatureCelsius/Reading")]);
            let limits = [
                (PowerCap, GPU_LIMIT),
                (PowerCapMin, "/PowerLimitWatts/AllowableMin"),
                (PowerCapMax, "/PowerLimitWatts/AllowableMax"),
            ];
            self.bind(gpu, metrics.as_ref().filter(|_| limit == Limit::Gpu), &limits);
        }
        Ok(())
    }

    async fn add_pdu(
        &mut self,
        service: Service<'_>,
        pdu: &Resource,
        entity: Entity,
    ) -> Result<(), HttpError> {
        self.bind(entity, service.follow(pdu, "Metrics").await?.as_ref(), &[(Power, WATTS)]);
        if let (Entity::Feed(_), [inlet]) = (entity, &service.members(pdu, "Mains").await?[..]) {
            let phases = [
                (CurrentL1, "/PolyPhaseCurrentAmps/Line1/Reading"),
                (CurrentL2, "/PolyPhaseCurrentAmps/Line2/Reading"),
                (CurrentL3, "/PolyPhaseCurrentAmps/Line3/Reading"),
            ];
            self.bind(entity, Some(inlet), &phases);
        }
        Ok(())
    }

    async fn add_cdu(
        &mut self,
        service: Service<'_>,
        cdu: &Resource,
        entity: Entity,
    ) -> Result<(), HttpError> {
        // A `path` may name the connector itself.
        let connectors = service.members(cdu, "SecondaryCoolantConnectors").await?;
        let connector =
            if connectors.is_empty() { None } else { Some(exactly_one(connectors, "secondary connector")?) };
        let places = [
            (SupplyTemp, "/SupplyTemperatureCelsius/Reading"),
            (ReturnTemp, "/ReturnTemperatureCelsius/Reading"),
            (Flow, "/FlowLitersPerMinute/Reading"),
            (Dp, "/DeltaPressurekPa/Reading"),
            (SupplySetpoint, "/SupplyTemperatureControlCelsius/SetPoint"),
            (FlowSetpoint, "/FlowControlLitersPerMinute/SetPoint"),
        ];
        self.bind(entity, connector.as_ref().or(Some(cdu)), &places);
        let unit = match cdu.path.split_once("/SecondaryCoolantConnectors") {
            Some((unit, _)) => &service.get(unit).await?,
            None => cdu,
        };
        if let Some(detection) = service.follow(unit, "LeakDetection").await? {
            self.bind(entity, Some(&detection), &[(Leak, "/Status/Health"), (Alarm, "/Status/Health")]);
            for detector in service.members(&detection, "LeakDetectors").await? {
                self.bind(entity, Some(&detector), &[(Leak, "/DetectorState"), (Alarm, "/DetectorState")]);
            }
        }
        Ok(())
    }
}

async fn candidates(
    service: Service<'_>,
    device: &Device,
    parent: &Resource,
    links: &[&str],
) -> Result<Vec<Resource>, HttpError> {
    if let Some(path) = &device.path {
        return Ok(vec![service.get(path).await?]);
    }
    let mut all = Vec::new();
    for link in links {
        all.extend(service.members(parent, link).await?);
    }
    Ok(all)
}

fn exactly_one(mut found: Vec<Resource>, what: &str) -> Result<Resource, HttpError> {
    if found.len() > 1 {
        let paths: Vec<_> = found.iter().take(5).map(|each| each.path.as_str()).collect();
        return Err(format!("it has more than one {what}; set `path` to one of {}", paths.join(", ")).into());
    }
    found.pop().ok_or_else(|| format!("it has no {what}; check the `entity`, or give a `path`").into())
}
