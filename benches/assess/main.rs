//! `assess` on the exports of several halls, against DuckDB reading the same files. It needs `duckdb` on the path.
//!
//! Arguments select the cases whose names contain one of them. An argument that is a site file is timed instead, with
//! the `.csv` files and the `sacct.txt` that it names. With `KEEP=DIR`, the exports are written there and kept.

#[path = "../cost/mod.rs"]
mod cost;
mod exports;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use self::cost::Cost;
use self::exports::Hall;

/// Each figure is the median of this many runs.
const RUNS: usize = 3;

const MONTH: Hall = Hall {
    racks: 86,
    days: 30,
    jobs: 500,
    gpus_every: Some(900),
    has_rack_sensors: true,
    first_ups_every: 60,
};
const WEEK: Hall = Hall { racks: 64, days: 7, jobs: 21_000, has_rack_sensors: false, ..MONTH };
const JOBS: Hall = Hall { racks: 860, jobs: 100_000, gpus_every: None, ..MONTH };

const CASES: [(&str, Hall); 8] = [
    ("a busy week", WEEK),
    ("a month", MONTH),
    ("a month, one meter each second", Hall { first_ups_every: 1, ..MONTH }),
    ("three days", Hall { days: 3, jobs: 50, ..MONTH }),
    ("three days, GPUs each minute", Hall { days: 3, jobs: 50, gpus_every: Some(60), ..MONTH }),
    ("jobs alone", JOBS),
    ("jobs alone, a tenth", Hall { racks: 86, jobs: 10_000, ..JOBS }),
    // A child's peak memory is at least this process's, so the case that makes this one large comes last.
    ("a busy week, ten times the GPUs and jobs", Hall { racks: 640, jobs: 210_000, ..WEEK }),
];

fn main() -> Result<()> {
    let wanted: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    println!(
        "| case | files | wall | CPU | peak memory | DuckDB's CPU | ratio |\n|---|---|---|---|---|---|---|"
    );
    for site in wanted.iter().map(Path::new).filter(|site| site.is_file()) {
        compare(&site.display().to_string(), site)?;
    }
    for (name, hall) in CASES {
        if !wanted.is_empty() && !wanted.iter().any(|word| name.contains(word)) {
            continue;
        }
        let temporary = tempfile::tempdir()?;
        let kept = std::env::var_os("KEEP").map(|dir| PathBuf::from(dir).join(name.replace([' ', ','], "-")));
        let folder = kept.unwrap_or(temporary.path().into());
        std::fs::create_dir_all(&folder)?;
        hall.write(&folder)?;
        let title = format!("{name}: {} GPUs, {} jobs", hall.gpus(), hall.jobs);
        let result = compare(&title, &folder.join("site.yaml"))?;
        let jobs = result["jobs"]["count"].as_f64().unwrap_or(0.0);
        ensure!(jobs >= 0.99 * hall.jobs as f64, "only {jobs} jobs were assessed");
        if let Some(every) = hall.gpus_every {
            let is_whole =
                |signal: &str, every| result["signals"][signal]["samples"] == hall.days * 86_400 / every;
            ensure!(
                is_whole("n0/gpu0.power", every) && is_whole("ups-a0.power", hall.first_ups_every),
                "not every reading was assessed"
            );
        }
    }
    Ok(())
}

/// Prints a row of the table, and returns the assessment.
fn compare(title: &str, site: &Path) -> Result<serde_json::Value> {
    let (folder, text) =
        (site.parent().context("the site file has no folder")?, std::fs::read_to_string(site)?);
    let (mut script, mut bytes) = (String::new(), 0);
    for entry in std::fs::read_dir(folder)? {
        let path = entry?.path();
        if path.file_name().is_some_and(|name| text.contains(&*name.to_string_lossy())) {
            script += query(&path)?.as_str();
            bytes += path.metadata()?.len();
        }
    }
    let result = tempfile::NamedTempFile::new()?;
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..RUNS {
        let mut assess = Command::new(env!("CARGO_BIN_EXE_unstrand"));
        ours.push(Cost::of(assess.arg("assess").arg(site).arg("--json").stdout(result.reopen()?))?);
        let mut duckdb = Command::new("duckdb");
        theirs.push(Cost::of(duckdb.args(["-csv", "-c", &script]).stdout(tempfile::tempfile()?))?);
    }
    let [ours, theirs] = [ours, theirs].map(|mut runs| {
        runs.sort_by(|a, b| a.cpu_seconds.total_cmp(&b.cpu_seconds));
        runs[RUNS / 2]
    });
    println!(
        "| {title} | {:.0} MB | {:.1} s | {:.2} s | {:.0} MB | {:.2} s | {:.1} |",
        bytes as f64 / 1e6,
        ours.seconds,
        ours.cpu_seconds,
        ours.megabytes,
        theirs.cpu_seconds,
        ours.cpu_seconds / theirs.cpu_seconds
    );
    Ok(serde_json::from_slice(&std::fs::read(result.path())?)?)
}

/// The least that reading a file takes: each point's minimum, mean and maximum, or the GPU time of each account's jobs.
fn query(path: &Path) -> Result<String> {
    let file = path.display();
    if path.extension().is_some_and(|extension| extension == "txt") {
        let gpus = r"regexp_extract(AllocTRES, 'gres/gpu=(\d+)', 1)::int";
        let sums = format!(r#"count(*), sum({gpus} * epoch("End" - Start)), avg(epoch(Start - Submit))"#);
        return Ok(format!("select Account, {sums} from read_csv('{file}', delim = '|') group by all;"));
    }
    let mut lines = std::io::BufRead::lines(std::io::BufReader::new(std::fs::File::open(path)?));
    let (header, row) = (lines.next().context("no header")??, lines.next().context("no row")??);
    let columns = header.split(',').zip(row.split(',')).skip(1);
    let select = columns.map(|(name, cell)| match cell.parse::<f64>() {
        Ok(_) => format!(r#"min("{name}"), avg("{name}"), max("{name}")"#),
        Err(_) => format!(r#""{name}""#),
    });
    Ok(format!("select {} from read_csv('{file}') group by all;", Vec::from_iter(select).join(", ")))
}
