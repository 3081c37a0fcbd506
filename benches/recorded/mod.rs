//! Replays public recordings from `../shared/data` in a scenario.

#![allow(dead_code, reason = "each benchmark uses only some of the recordings")]

use anyhow::Context;
use unstrand_model::time::Span;
use unstrand_sim::scenario::{Scenario, Trace};

/// What a node of eight H100s is taken to draw while its GPUs wait. The recording has no idle time.
const RESTING_NODE_WATTS: f64 = 1960.0;
/// Requests are counted over this time, which stands for a server's queue.
const REQUESTS_EVERY: Span = Span::seconds(10);

/// Training jobs draw as the nodes of Sustainable Metal Cloud's GPT-3 run in MLPerf Training 4.0 did, and inference servers
/// get the requests of Azure's conversation service.
pub fn replay_jobs(scenario: &mut Scenario) -> anyhow::Result<()> {
    let (training_nodes, requests) = (training_nodes()?, requests()?);
    for (_, workload) in &mut scenario.workloads {
        workload.recorded.training_nodes.clone_from(&training_nodes);
        workload.recorded.requests = Some(requests.clone());
    }
    Ok(())
}

/// The work offered follows the total load on Frontier's CDUs through one day, and the wet bulb is that day's.
pub fn replay_day(scenario: &mut Scenario) -> anyhow::Result<()> {
    let (rows, every) = (numbers("frontier-cdus/input_04-07-24.csv")?, Span::seconds(15));
    let split = rows.iter().filter_map(|row| row.split_last());
    let (wet_bulbs, loads) = split.map(|(wet_bulb, cdus)| (wet_bulb, cdus.iter().sum::<f64>())).unzip();
    let load = trace(every, loads)?.relative();
    scenario.recorded_wet_bulb = Some(trace(every, wet_bulbs)?);
    scenario.workloads.iter_mut().for_each(|(_, workload)| workload.recorded.load = Some(load.clone()));
    Ok(())
}

fn training_nodes() -> anyhow::Result<Vec<Trace>> {
    let rows = numbers("mlperf/smc-gpt3-64-nodes-ac.csv")?;
    let mut nodes = Vec::new();
    for column in 0..rows.first().map_or(0, Vec::len) {
        let above_rest = || rows.iter().map(|row| row[column] - RESTING_NODE_WATTS);
        let peak = above_rest().fold(0.0, f64::max);
        let shares: Vec<_> = above_rest().map(|watts| watts / peak).collect();
        // The source has many of its columns twice.
        if !nodes.contains(&shares) {
            nodes.push(shares);
        }
    }
    nodes.into_iter().map(|shares| trace(Span::seconds(2), shares)).collect()
}

fn requests() -> anyhow::Result<Trace> {
    let (mut counts, mut first) = (Vec::new(), None);
    for row in rows("azure-llm/AzureLLMInferenceTrace_conv.csv")? {
        let clock = row[0].split_once(' ').context("a request has no time of day")?.1;
        let seconds =
            clock.split(':').try_fold(0.0, |sum, part| part.parse().map(|part: f64| 60.0 * sum + part))?;
        let index = ((seconds - *first.get_or_insert(seconds)) / REQUESTS_EVERY.as_seconds()) as usize;
        counts.resize(counts.len().max(index + 1), 0.0);
        counts[index] += 1.0;
    }
    // The last interval is not whole.
    counts.pop();
    Ok(trace(REQUESTS_EVERY, counts)?.relative())
}

fn trace(every: Span, values: Vec<f64>) -> anyhow::Result<Trace> {
    Trace::new(every, values).context("a recording is empty")
}

/// The numbers of each row, without its time.
fn numbers(file: &str) -> anyhow::Result<Vec<Vec<f64>>> {
    let parse = |row: &csv::StringRecord| row.iter().skip(1).map(str::parse).collect::<Result<_, _>>();
    rows(file)?
        .iter()
        .map(parse)
        .collect::<Result<_, _>>()
        .with_context(|| format!("{file} has more than numbers"))
}

fn rows(file: &str) -> anyhow::Result<Vec<csv::StringRecord>> {
    let path = format!("{}/../shared/data/{file}", env!("CARGO_MANIFEST_DIR"));
    let rows = csv::Reader::from_path(&path).and_then(|reader| reader.into_records().collect());
    rows.with_context(|| format!("cannot read {path}"))
}
