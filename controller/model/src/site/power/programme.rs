//! Maximises the new load that fits with a linear programme, and the number of whole racks with an integer
//! programme.

use std::collections::BTreeMap;

use microlp::{ComparisonOp, OptimizationDirection, Problem, SolveOptions};

use super::room::fill;
use super::weights::Share;

/// After this many branches, the best count found so far is used. Unlike a time limit, this gives the same
/// result on every machine.
const MAX_BRANCHES: u64 = 5000;
/// The rounding tolerance, as a fraction of one unit.
const ROUNDING: f64 = 1e-9;

#[derive(Clone, Copy)]
pub(super) struct Demand<'a> {
    /// The load that one unit of the demand adds to each constraint.
    pub shares: &'a [Share],
    pub most: f64,
}

/// How many units with these shares fit if nothing else is added.
pub fn units_that_fit(shares: &[Share], slack: &[f64]) -> f64 {
    shares.iter().map(|share| slack[share.constraint] / share.weight).fold(f64::INFINITY, f64::min)
}

/// The units for each column that fit together and have the largest sum. A column without shares gets none.
pub(super) fn most_units(slack: &[f64], columns: &[&[Share]]) -> Option<Vec<f64>> {
    solve(slack, columns, false)
}

/// Like `most_units`, but in whole units. They are spread evenly unless that would reduce the total.
pub fn most_whole_units(slack: &[f64], columns: &[&[Share]]) -> Vec<u64> {
    let demands: Vec<_> = columns.iter().map(|&shares| Demand { shares, most: f64::INFINITY }).collect();
    let mut even: Vec<_> =
        fill(&mut slack.to_vec(), &demands).into_iter().map(|units| (units + ROUNDING).floor()).collect();
    let mut left = left_after(slack, columns, &even);
    // Rounding down has cost each column less than one unit.
    for _ in 0..columns.len() {
        let roomiest = (columns.iter().map(|shares| units_that_fit(shares, &left)).enumerate().rev())
            .filter(|&(_, units)| units + ROUNDING >= 1.0 && units.is_finite())
            .max_by(|a, b| a.1.total_cmp(&b.1));
        let Some((index, _)) = roomiest else { break };
        even[index] += 1.0;
        columns[index].iter().for_each(|share| left[share.constraint] -= share.weight);
    }
    let total = |units: &[f64]| units.iter().sum::<f64>();
    let could_be_more =
        most_units(slack, columns).is_none_or(|relaxed| total(&relaxed) + 1e-6 >= total(&even) + 1.0);
    let best = could_be_more
        .then(|| solve(slack, columns, true))
        .flatten()
        .filter(|best| total(best) > total(&even));
    best.unwrap_or(even).into_iter().map(|units| units as u64).collect()
}

fn left_after(slack: &[f64], columns: &[&[Share]], units: &[f64]) -> Vec<f64> {
    let mut left = slack.to_vec();
    for (shares, units) in columns.iter().zip(units) {
        shares.iter().for_each(|share| left[share.constraint] -= units * share.weight);
    }
    left
}

/// A hall has thousands of columns, but few distinct ones. A constraint on a single column becomes a bound on
/// that column. Columns that load the remaining constraints identically are merged into one variable.
fn solve(slack: &[f64], columns: &[&[Share]], is_whole: bool) -> Option<Vec<f64>> {
    let mut users = vec![0; slack.len()];
    columns.iter().copied().flatten().for_each(|share| users[share.constraint] += 1);
    // Groups the columns, each with its bound, by their shared constraints and weights.
    let mut alike = BTreeMap::<Vec<_>, Vec<_>>::new();
    for (index, &shares) in columns.iter().enumerate() {
        let alone = units_that_fit(shares, slack);
        let bound = if is_whole { (alone + ROUNDING).floor() } else { alone };
        if bound > 0.0 && bound.is_finite() {
            let shared =
                shares.iter().filter(|each| users[each.constraint] > 1 && slack[each.constraint].is_finite());
            let key: Vec<(usize, u64)> =
                shared.map(|share| (share.constraint, share.weight.to_bits())).collect();
            alike.entry(key).or_default().push((index, bound));
        }
    }
    let bound_of = |members: &[(usize, f64)]| members.iter().map(|member| member.1).sum::<f64>();
    // The solver's tolerances are absolute, so watts are scaled to numbers near 1.
    let unit =
        if is_whole { 1.0 } else { alike.values().map(|members| bound_of(members)).fold(1.0, f64::max) };
    let mut problem = Problem::new(OptimizationDirection::Maximize);
    let mut rows: BTreeMap<usize, Vec<_>> = BTreeMap::new();
    let mut variables = Vec::new();
    for (shares, members) in &alike {
        let range = (0.0, bound_of(members) / unit);
        let variable =
            if is_whole { problem.add_integer_var(1.0, range) } else { problem.add_var(1.0, range) };
        for &(constraint, weight) in shares {
            rows.entry(constraint).or_default().push((variable, f64::from_bits(weight)));
        }
        variables.push(variable);
    }
    for (constraint, mut terms) in rows {
        let largest = terms.iter().map(|term| term.1).fold(0.0, f64::max);
        terms.iter_mut().for_each(|term| term.1 /= largest);
        problem.add_constraint(terms, ComparisonOp::Le, slack[constraint] / largest / unit);
    }
    let mut options = SolveOptions::default();
    options.node_limit = Some(MAX_BRANCHES);
    let solution = problem.solve_with(options).ok()?.into_solution().ok()?;

    let mut units = vec![0.0; columns.len()];
    for (members, variable) in alike.values().zip(variables) {
        let total = (solution.var_value(variable) * unit).max(0.0);
        let (mut left, mut bound_left) = (if is_whole { total.round() } else { total }, bound_of(members));
        for &(index, bound) in members {
            let part = left * bound / bound_left;
            units[index] = if is_whole { (part - ROUNDING).ceil().max(0.0) } else { part }.min(bound);
            (left, bound_left) = (left - units[index], bound_left - bound);
        }
    }
    // The solution is checked, so that the solver's tolerance cannot cause an overload.
    let fits = left_after(slack, columns, &units)
        .iter()
        .zip(slack)
        .all(|(left, slack)| *left >= -1e-6 * slack.max(1.0));
    fits.then_some(units)
}
