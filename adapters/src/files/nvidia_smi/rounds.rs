//! Tells GPUs apart by the position of their rows, in a log that names none.
//!
//! Each poll writes a round of rows, one for each GPU, and then pauses. A driver that stalls also pauses within
//! a round, and a GPU that fails or a logger that is stopped leaves a round short.

use unstrand_model::time::Time;

/// For each row, its GPU, or `None` if that is in doubt. Fails unless most rounds are whole and stand alone.
pub fn gpus_by_position(times: &[Time], gpus: usize) -> Option<Vec<Option<usize>>> {
    let gaps: Vec<_> = times.windows(2).map(|pair| (pair[1] - pair[0]).0.abs()).collect();
    if gpus <= 1 || times.len() <= gpus {
        return Some((0..times.len()).map(|row| Some(row % gpus.max(1))).collect());
    }
    // There is a pause after each round, so the usual pause is the median of that many of the longest gaps.
    let (mut longest, pauses) = (gaps.clone(), gaps.len() / gpus);
    let pause = *longest.select_nth_unstable_by(pauses / 2, |a, b| b.cmp(a)).1;
    let bursts: Vec<_> = gaps.split(|gap| gap * 2 >= pause).map(|within| within.len() + 1).collect();
    if bursts.iter().filter(|&&rows| rows == gpus).count() * gpus * 3 < times.len() {
        return None;
    }
    let mut found = Vec::with_capacity(times.len());
    // Between two whole rounds, the bursts are stalled rounds only if they add up to whole ones.
    for stretch in bursts.split_inclusive(|&rows| rows == gpus) {
        let (broken, whole) = match stretch {
            [broken @ .., last] if *last == gpus => (broken, gpus),
            _ => (stretch, 0),
        };
        let (rows, complete) = (broken.iter().sum::<usize>(), rows_in_complete_rounds(broken, gpus));
        let certain = match broken {
            // The log ends in the middle of a round.
            [_] if whole == 0 && rows < gpus => rows,
            _ if whole == 0 || complete == rows => complete,
            _ => 0,
        };
        found.extend((0..rows).map(|row| (row < certain).then_some(row % gpus)));
        found.extend((0..whole).map(Some));
    }
    Some(found)
}

/// How many rows at the start of some bursts make rounds, each of which ends where a burst does.
fn rows_in_complete_rounds(bursts: &[usize], gpus: usize) -> usize {
    let (mut complete, mut open) = (0, 0);
    for rows in bursts {
        open += rows;
        if open % gpus == 0 {
            complete += std::mem::take(&mut open);
        } else if open > gpus {
            break;
        }
    }
    complete
}
