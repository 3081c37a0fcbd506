//! Measures the accuracy of the built-in policies and the indices on 100 random halls, and prints the tables
//! of `docs/benchmarks.md`. Two numeric arguments set the first and last seed, and a folder argument selects
//! other policies.

use anyhow::{anyhow, ensure};
use unstrand_sim::score::{PATTERNS, Score, error};

/// The policies were tuned on other seeds.
const SEEDS: [u64; 2] = [6001, 6100];
/// The share of all findings that must be right.
const MIN_PRECISION: f64 = 0.95;
/// The edges of the bins of true loss, in watts.
const SIZES: [f64; 7] = [0.0, 30.0, 100.0, 300.0, 1e3, 3e3, f64::INFINITY];

fn main() -> anyhow::Result<()> {
    let chosen: Vec<u64> = std::env::args().filter_map(|argument| argument.parse().ok()).collect();
    let [first, last] = chosen.try_into().unwrap_or(SEEDS);
    let folder = std::env::args().map(std::path::PathBuf::from).find(|path| path.is_dir());
    let (policies, threads) =
        (&unstrand::policies::load(folder.as_deref())?, std::thread::available_parallelism()?.get());
    let mut score = Score::default();
    std::thread::scope(|scope| {
        let share =
            |offset| (first..=last).skip(offset).step_by(threads).map(|seed| Score::of_hall(seed, policies));
        let workers: Vec<_> =
            (0..threads).map(|offset| scope.spawn(move || share(offset).collect::<Vec<_>>())).collect();
        for worker in workers {
            for hall in worker.join().map_err(|_| anyhow!("a hall panicked"))? {
                score.add(hall?);
            }
        }
        anyhow::Ok(())
    })?;
    score
        .false_alarms
        .iter()
        .chain(&score.misses)
        .chain(&score.outliers)
        .for_each(|mistake| eprintln!("{mistake}"));

    const ERRORS: &str = "error of the sum | median error | worst error | within 10% |";
    println!(
        "| pattern | found | due | precision | recall | {ERRORS}\n|---|---|---|---|---|---|---|---|---|"
    );
    for (pattern, each) in PATTERNS.map(|pattern| (pattern, &score.patterns[pattern])) {
        let found = each.right + each.false_alarms;
        let (precision, recall) =
            (each.right as f64 / found as f64, 1.0 - each.missed as f64 / each.due as f64);
        println!(
            "| {pattern} | {found} | {} | {precision:.3} | {recall:.3} | {}",
            each.due,
            errors(&each.amounts)
        );
    }
    println!(
        "\n| true loss | under 30 W | 30-100 W | 100-300 W | 0.3-1 kW | 1-3 kW | over 3 kW |\n|{}",
        "---|".repeat(7)
    );
    for pattern in PATTERNS {
        let cells =
            SIZES.windows(2).map(|edges| match score.patterns[pattern].found_among(edges[0]..edges[1]) {
                (_, 0) => "-".into(),
                (found, all) => format!("{found} of {all}"),
            });
        println!("| {pattern} | {} |", cells.collect::<Vec<_>>().join(" | "));
    }
    println!("\n| index | true mean | {ERRORS}\n|---|---|---|---|---|---|");
    for (name, pairs) in &score.indices {
        let mean = pairs.iter().map(|pair| pair.1).sum::<f64>() / pairs.len() as f64;
        println!("| {name} | {mean:.3} | {}", errors(pairs));
    }
    let right: usize = score.patterns.values().map(|each| each.right).sum();
    let precision = right as f64 / (right + score.false_alarms.len()) as f64;
    ensure!(precision >= MIN_PRECISION, "the precision is only {precision:.3}");
    Ok(())
}

fn errors(pairs: &[(f64, f64)]) -> String {
    let mut errors: Vec<_> = pairs.iter().map(|&pair| 100.0 * error(pair)).collect();
    errors.sort_by(f64::total_cmp);
    let Some(worst) = errors.last() else { return "- | - | - | - |".into() };
    let (measured, truth) = pairs.iter().fold((0.0, 0.0), |sum, pair| (sum.0 + pair.0, sum.1 + pair.1));
    let (bias, within) =
        (100.0 * (measured / truth - 1.0), errors.iter().filter(|&&error| error <= 10.0).count());
    format!("{bias:+.1}% | {:.1}% | {worst:.1}% | {within} of {} |", errors[errors.len() / 2], errors.len())
}
