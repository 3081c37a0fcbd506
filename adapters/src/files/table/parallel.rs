//! Parses the blocks of some tables on all cores, with the same result as one pass from top to bottom.
//!
//! Each block is parsed on the assumption that it begins with a new row under the last known header. Where
//! the block before it turns out to end inside quotes, under another header or in rows that may belong to one, it
//! is parsed again.

use std::collections::VecDeque;

use rayon::prelude::*;
use unstrand_model::problem::FileError;

use super::{Place, Row, Table};
use crate::files::Progress;

/// With more workers than this, they would wait for the one thread that merges their results.
const MAX_WORKERS: usize = 16;

/// Calls `parse` on each row with the index of its table, and `merge` on each block's result in order. A
/// worker is a cache for `parse`, and must not affect its results.
pub(in crate::files) fn read_in_parallel<Worker: Send, Parsed: Default + Send>(
    tables: &[Table],
    on_progress: Progress,
    new_worker: impl Fn() -> Worker,
    parse: impl Fn(&mut Worker, usize, &Row, &mut Parsed) -> Result<(), FileError> + Sync,
    mut merge: impl FnMut(usize, Parsed) -> Result<(), FileError> + Send,
) -> Result<(), FileError> {
    let batch_size = rayon::current_num_threads().min(MAX_WORKERS);
    let mut blocks = (tables.iter().enumerate())
        .flat_map(|(index, table)| table.header.text.blocks().map(move |block| (index, block)));
    let mut waiting: VecDeque<_> = blocks.by_ref().take(batch_size).collect();
    let (mut workers, mut parsed) = (Vec::new(), Vec::new());
    // Where the last block that counts has ended, unless its table ended there.
    let mut reached = None::<Place>;
    while !waiting.is_empty() {
        let batch: Vec<_> = waiting.drain(..batch_size.min(waiting.len())).collect();
        workers.resize_with(workers.len().max(batch.len()), &new_worker);
        let known_header = reached.as_ref().map(|place| place.row.header.clone());
        let assumed = |table: usize| {
            known_header.as_ref().filter(|_| table == batch[0].0).unwrap_or(&tables[table].header)
        };
        let places: Vec<_> = batch
            .iter()
            .map(|block| reached.take().unwrap_or_else(|| Place::under(assumed(block.0))))
            .collect();
        let (merged, results) = rayon::join(
            || {
                waiting.extend(blocks.by_ref().take(batch_size.saturating_sub(waiting.len())));
                parsed.drain(..).try_for_each(|(table, parsed)| merge(table, parsed))
            },
            || {
                let work = batch.par_iter().zip(places).zip(&mut workers);
                let results = work.map(|((&(table, ref block), mut place), worker)| {
                    let (block, mut parsed) = (block.as_ref().map_err(FileError::clone)?, Parsed::default());
                    tables[table].walk(block, &mut place, |row| {
                        parse(worker, table, row, &mut parsed).map(|()| true)
                    })?;
                    let is_as_assumed = place.is_under(assumed(table));
                    Ok((table, parsed, block.text.len(), (!block.is_last).then_some(place), is_as_assumed))
                });
                results.collect::<Vec<Result<_, FileError>>>()
            },
        );
        merged?;
        for result in results {
            let (table, block, bytes, place, is_as_assumed) = result?;
            on_progress(bytes as u64);
            parsed.push((table, block));
            reached = place;
            if reached.is_some() && !is_as_assumed {
                break;
            }
        }
        batch.into_iter().skip(parsed.len()).rev().for_each(|block| waiting.push_front(block));
    }
    parsed.into_iter().try_for_each(|(table, parsed)| merge(table, parsed))
}
