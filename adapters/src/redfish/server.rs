//! Finds a server's power, its limit and its GPUs, among the many chassis that a BMC may list.

use unstrand_model::entity::GpuId;
use unstrand_model::signal::Signal::*;

use super::limit::{SERVER_LIMIT, SERVER_POWER};
use super::service::{Resource, name_of, paths};
use super::walk::{Walk, at_most_one};
use super::{Device, Limit, WATTS, gpu_temps, leaks};
use crate::web::HttpError;

/// The types of chassis that are a part of a server, or hold several. A GPU baseboard is a `Zone`.
const NOT_A_SERVER: [&str; 9] =
    ["Zone", "Module", "Card", "Component", "Expansion", "StorageEnclosure", "Rack", "Row", "Pod"];
/// The names of the sensor for a whole server, without punctuation. OpenBMC puts `power` before them.
const TOTAL_SENSORS: [&str; 6] =
    ["pwrsystem", "systempower", "syspower", "totalpower", "powertotal", "pwrtotal"];

struct Server {
    chassis: Resource,
    /// The path and the pointer of its power reading.
    power: Option<(String, &'static str)>,
}

pub(super) async fn find(
    walk: &mut Walk<'_>,
    root: &Resource,
    device: &Device,
    gpus: &[GpuId],
    limit: Limit,
) -> Result<(), HttpError> {
    let server = find_chassis(walk, root, device).await?;
    walk.report_failure_if(server.as_ref().is_none_or(|server| server.power.is_none()));
    if let Some(Server { chassis, power }) = &server {
        power.iter().for_each(|(path, pointer)| walk.layout.add(Power.of(device.entity), path, pointer));
        leaks::find(walk, chassis, &[Leak.of(device.entity)]).await?;
        if limit == Limit::Server {
            let legacy = walk.follow(chassis, "Power").await?;
            walk.layout.server_limit =
                legacy.filter(|power| power.json.pointer(SERVER_LIMIT).is_some()).map(|power| power.path);
        }
    }
    walk.report_failure_if(true);
    let found = find_gpus(walk, root, server.as_ref().map(|server| &server.chassis)).await;
    let found = walk.tolerate(found)?.unwrap_or_default();
    walk.report_failure_if(found.iter().filter(|gpu| !gpu.json.is_null()).count() < gpus.len());
    if !found.is_empty() && found.len() != gpus.len() {
        walk.layout.problem.get_or_insert(format!(
            "it has {} GPUs, and the site file lists {}; correct `gpus`, or look for a lost GPU",
            found.len(),
            gpus.len()
        ));
        return Ok(());
    }
    for (processor, &gpu) in found.iter().zip(gpus) {
        let Some(metrics) = walk.follow(processor, "EnvironmentMetrics").await? else { continue };
        walk.layout.bind(gpu, Some(&metrics), &[(Power, WATTS)]);
        let limits = [
            (PowerCap, "/PowerLimitWatts/SetPoint"),
            (PowerCapMin, "/PowerLimitWatts/AllowableMin"),
            (PowerCapMax, "/PowerLimitWatts/AllowableMax"),
        ];
        walk.layout.bind(gpu, Some(&metrics).filter(|_| limit == Limit::Gpu), &limits);
        gpu_temps::find(walk, gpu, &metrics).await?;
    }
    Ok(())
}

async fn find_chassis(
    walk: &mut Walk<'_>,
    root: &Resource,
    device: &Device,
) -> Result<Option<Server>, HttpError> {
    if let Some(path) = &device.path {
        let chassis = walk.named(path).await?;
        // A baseboard's power is never the node's, even if the site file names it.
        if chassis.json["ChassisType"] != "Zone" {
            return Ok(Some(Server { power: find_power(walk, &chassis).await?, chassis }));
        }
    }
    let (all, mut servers) = (walk.members(root, "Chassis").await?, Vec::new());
    if all.is_empty() {
        return Err("it has no chassis; check the `entity`, or give a `path`".to_owned().into());
    }
    // What lies in a chassis that cannot be read may be only a tray of it.
    let unread: Vec<_> =
        all.iter().filter(|each| each.json.is_null()).map(|each| each.path.clone()).collect();
    let may_be_server = |each: &Resource| {
        !NOT_A_SERVER.iter().any(|kind| each.json["ChassisType"] == *kind)
            && !unread.iter().any(|path| container(each) == Some(path))
    };
    for chassis in all.into_iter().filter(may_be_server) {
        servers.push(Server { power: find_power(walk, &chassis).await?, chassis });
    }
    prefer(&mut servers, |each| paths(&each.chassis.json["Links"]["ComputerSystems"]).next().is_some());
    prefer(&mut servers, |each| container(&each.chassis).is_none());
    if servers.len() > 1 {
        servers.retain(|each| each.power.is_some());
    }
    at_most_one(servers, |each| &each.chassis.path, "chassis with a power reading")
}

fn container(chassis: &Resource) -> Option<&str> {
    chassis.json["Links"]["ContainedBy"]["@odata.id"].as_str()
}

/// Keeps only the preferred items, if there are any.
fn prefer<T>(items: &mut Vec<T>, is_preferred: impl Fn(&T) -> bool) {
    if items.iter().any(&is_preferred) {
        items.retain(is_preferred);
    }
}

async fn find_power(
    walk: &mut Walk<'_>,
    chassis: &Resource,
) -> Result<Option<(String, &'static str)>, HttpError> {
    // A server that is off may give null, but so does one that keeps its reading elsewhere.
    let mut blank = None;
    for (link, pointer) in [("EnvironmentMetrics", WATTS), ("Power", SERVER_POWER)] {
        let Some(resource) = walk.follow(chassis, link).await? else { continue };
        match resource.json.pointer(pointer) {
            Some(watts) if watts.is_null() => blank = blank.or(Some((resource.path, pointer))),
            Some(_) => return Ok(Some((resource.path, pointer))),
            None => {}
        }
    }
    let sensors = walk.list(chassis.link("Sensors")).await?;
    let mut totals = sensors.into_iter().filter(|path| {
        let name = name_of(path).replace(|letter: char| !letter.is_ascii_alphanumeric(), "");
        TOTAL_SENSORS.iter().any(|total| name.trim_start_matches("power") == *total || name == *total)
    });
    Ok(totals.next().map(|path| (path, "/Reading")).or(blank))
}

/// The GPUs that have readings, in the order of their numbers.
async fn find_gpus(
    walk: &mut Walk<'_>,
    root: &Resource,
    chassis: Option<&Resource>,
) -> Result<Vec<Resource>, HttpError> {
    let mut found = Vec::new();
    for system in walk.members(root, "Systems").await? {
        found.extend(walk.members(&system, "Processors").await?);
    }
    let is_metered =
        |each: &Resource| each.json["ProcessorType"] == "GPU" && each.link("EnvironmentMetrics").is_some();
    if !found.iter().any(is_metered) {
        return Ok(Vec::new());
    }
    found.retain(|each| is_metered(each) || (each.json.is_null() && name_of(&each.path).contains("gpu")));
    // A GPU baseboard can be a system that the server's chassis does not link to.
    let systems = chassis.iter().flat_map(|chassis| paths(&chassis.json["Links"]["ComputerSystems"]));
    let own: Vec<_> = systems.map(|system| format!("{}/", system.trim_end_matches('/'))).collect();
    prefer(&mut found, |gpu| own.iter().any(|system| gpu.path.starts_with(system)));
    // Sort by length first, so that GPU_2 comes before GPU_10.
    found.sort_by(|a, b| (a.path.len(), &a.path).cmp(&(b.path.len(), &b.path)));
    Ok(found)
}
