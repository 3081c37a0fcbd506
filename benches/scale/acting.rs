//! Measures the daemon with all nine policies and caps under `auto`: tick times, response times, memory and
//! restart time.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rumqttc::QoS;
use serde_json::{Value, json};
use unstrand_model::entity::FeedId;
use unstrand_model::time::Time;

use crate::live::LiveHall;
use crate::process::{Daemon, cores, locked, wait_for};
use crate::{figure, measured, spread};

const ARGUMENTS: &str = "acting.yaml --data data";
const NORMAL_PERIOD: Duration = Duration::from_secs(300);
const OVERLOAD_PERIOD: Duration = Duration::from_secs(100);
const BETWEEN_TRIALS: Duration = Duration::from_millis(900);
/// After this long the daemon has read a raised cap back, and has not yet received a newer report.
const RAISED_FOR: Duration = Duration::from_secs(1);
const MAX_ANSWER_TIME: Duration = Duration::from_secs(5);

pub fn measure(hall: &LiveHall) -> Result<()> {
    let gpus = hall.site.gpus.len();
    hall.write_site(
        "acting",
        &json!({ "sources": hall.sources, "act": { "power_cap": { "mode": "auto" } } }),
    )?;
    let daemon = Daemon::start(hall.folder.path(), ARGUMENTS)?;
    figure(
        gpus,
        "a start that replays all history",
        format!("{:.1} s", daemon.process.started.elapsed().as_secs_f64()),
    );
    wait_for("every policy to judge", || judges_all(&daemon).ok())?;
    wait_for("raised caps", || overloadable(hall, 0))?;

    let (began, mut cuts, mut placements) = (Instant::now(), Vec::new(), Vec::new());
    let (job, mut rng) = (json!({ "gpus": (gpus / 16).min(1024) }), fastrand::Rng::with_seed(2));
    let cores = cores([&daemon.process], || {
        while began.elapsed() < measured(NORMAL_PERIOD) {
            std::thread::sleep(BETWEEN_TRIALS.mul_f64(rng.f64()));
            let asked = Instant::now();
            let answer = daemon.post("placement", &job)?;
            placements.push(asked.elapsed().as_secs_f64());
            ensure!(serde_json::from_slice::<Value>(&answer)?["placed"] == true, "the job found no place");
        }
        Ok(())
    })?;
    let overloads_began = Instant::now();
    while overloads_began.elapsed() < measured(OVERLOAD_PERIOD) {
        std::thread::sleep(BETWEEN_TRIALS.mul_f64(rng.f64()));
        if let Some((feed, nodes)) = overloadable(hall, rng.usize(..hall.site.feeds.len())) {
            cuts.push(overload(hall, feed, &nodes)?);
        }
    }
    let times = |message, field: &str, period: Range<Instant>| {
        let events = daemon.events(message).into_iter().filter(|(time, _)| period.contains(time));
        spread(events.filter_map(|(_, event)| event[field].as_f64()).collect())
    };
    figure(gpus, "a tick", times("tick", "seconds", began..overloads_began));
    figure(gpus, "a tick and the snapshot after it", times("tick", "with_snapshot", began..overloads_began));
    figure(
        gpus,
        "the first ticks, which raise most caps",
        times("tick", "seconds", daemon.process.started..began),
    );
    figure(gpus, "a tick among overloads", times("tick", "seconds", overloads_began..Instant::now()));
    for pause in ["checkpoint", "piece of a checkpoint"] {
        figure(gpus, &format!("a pause for a {pause}"), times(pause, "seconds", began..Instant::now()));
    }
    figure(gpus, "an overload published, to its feed's last cut received", spread(cuts));
    figure(gpus, &format!("placing {} GPUs", job["gpus"]), spread(placements));
    figure(
        gpus,
        "CPU and peak memory",
        format!("{:.3} cores, {:.0} MB", cores[0], daemon.process.peak_megabytes()?),
    );
    // The false readings have made the daemon doubt some meters for a while.
    figure(gpus, "findings by policy", wait_for("every policy to judge", || judges_all(&daemon).ok())?);
    with_indices(gpus, &daemon)?;
    restart(hall, daemon)
}

/// The largest halls assess the last day only once something has asked for the indices.
fn with_indices(gpus: usize, daemon: &Daemon) -> Result<()> {
    let asked = Instant::now();
    wait_for("the indices", || {
        std::thread::sleep(Duration::from_secs(2));
        daemon.metric("unstrand_indices_period_seconds").ok()
    })?;
    let (seconds, megabytes) = (asked.elapsed().as_secs_f64(), daemon.process.peak_megabytes()?);
    figure(
        gpus,
        "the first indices, and the peak memory with them",
        format!("{seconds:.0} s, {megabytes:.0} MB"),
    );
    Ok(())
}

/// Fails unless all nine policies have run in the last two minutes, with few abstentions and no failure.
pub fn judges_all(daemon: &Daemon) -> Result<String> {
    let (answer, now) = (daemon.get("policies")?, unstrand_adapters::Clock::steady().now());
    let describe = |policy: &Value| {
        let count = |key: &str| policy[key].as_u64().unwrap_or(0);
        let age = now - serde_json::from_value::<Time>(policy["last_run"].clone())?;
        ensure!(
            age.as_seconds() < 120.0 && count("failed") == 0 && count("judged") > 10 * count("abstained"),
            "{policy}"
        );
        Ok(format!("{} {}", policy["name"].as_str().unwrap_or_default(), count("found")))
    };
    let all: Vec<_> =
        answer["policies"].as_array().context("no policies")?.iter().map(describe).collect::<Result<_>>()?;
    ensure!(all.len() == 9, "not all policies run");
    Ok(all.join(", "))
}

/// Finds the first row-level feed, starting at index `first`, that has at least 32 nodes with raised caps.
/// Returns the feed and those nodes.
fn overloadable(hall: &LiveHall, first: usize) -> Option<(FeedId, Vec<usize>)> {
    let (site, count) = (&hall.site, hall.site.feeds.len());
    let feeds = (first..first + count).map(|index| FeedId::new(index % count));
    feeds.filter(|&feed| site[feed].children.is_empty()).find_map(|feed| {
        let nodes = site[feed].racks.iter().flat_map(|&rack| &site[rack].nodes).map(|node| node.index());
        let is_raised = |&node: &usize| {
            locked(&hall.shared.nodes[node]).raised.is_some_and(|since| since.elapsed() > RAISED_FOR)
        };
        let raised: Vec<_> = nodes.filter(is_raised).collect();
        (raised.len() >= 32).then_some((feed, raised))
    })
}

/// Publishes an overload, and returns the seconds until every node has received its cut. A cut that never
/// comes counts as [`MAX_ANSWER_TIME`].
fn overload(hall: &LiveHall, feed: FeedId, nodes: &[usize]) -> Result<f64> {
    let feed = &hall.site[feed];
    let read = |watts: f64| {
        hall.client.publish(
            format!("hall/{}", feed.id),
            QoS::AtMostOnce,
            false,
            json!({ "power": watts }).to_string(),
        )
    };
    let published = Instant::now();
    read(feed.limit.0 * 1.1)?;
    let answered = wait_for("the cuts", || {
        let cuts =
            nodes.iter().map(|&node| locked(&hall.shared.nodes[node]).cut.filter(|&cut| cut > published));
        let last = cuts.collect::<Option<Vec<_>>>().and_then(|cuts| cuts.into_iter().max());
        last.map(|last| last - published)
            .or((published.elapsed() > MAX_ANSWER_TIME).then_some(MAX_ANSWER_TIME))
    })?;
    Ok(answered.as_secs_f64())
}

/// Measures a restart. If checkpoints are only minutes apart, the daemon is killed just before the next one,
/// when it has the most history to replay.
fn restart(hall: &LiveHall, daemon: Daemon) -> Result<()> {
    daemon.check_kept_up()?;
    if let [_, .., (earlier, _), (last, _)] = daemon.events("checkpoint")[..] {
        std::thread::sleep(
            (last + (last - earlier) - Duration::from_secs(6)).saturating_duration_since(Instant::now()),
        );
    }
    drop(daemon);
    let daemon = Daemon::start(hall.folder.path(), ARGUMENTS)?;
    let seconds = daemon.process.started.elapsed().as_secs_f64();
    let judged = judges_all(&daemon)
        .map_or_else(|why| format!("but not with every policy: {why}"), |_| "with every policy".into());
    figure(hall.site.gpus.len(), "from `kill -9` to the first tick", format!("{seconds:.1} s, {judged}"));
    Ok(())
}
