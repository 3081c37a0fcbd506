//! `kind: sacct`: what `sacct --parsable2` or `sacct --json` prints.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;
use unstrand_model::message::{Job, JobState};
use unstrand_model::problem::{FileError, KeyPath, Problem};
use unstrand_model::site::{Site, id_ranges};
use unstrand_model::yaml::{Scalar, Scalars};

use super::gather::{Attempt, Gatherer};
use super::sacct_columns::{Columns, Joiner};
use crate::files::paths::Paths;
use crate::files::table::{Header, PerHeader, Row, Table, plain, read_in_parallel};
use crate::files::times::{TimeFile, TimeFormat, TimeReader};
use crate::files::warnings::WarningKind;
use crate::files::{Export, Format, Request};
use crate::slurm::resources::Resources;
use crate::slurm::states;

/// The fields of the `sacct` export command in our documentation.
pub const FIELDS: &str =
    "JobID,Account,User,Partition,QOS,Priority,State,Submit,Eligible,Start,End,ReqTRES,AllocTRES,NodeList";

/// The most array tasks in one file, not counting each array's first. A few rows could otherwise fill memory.
const MAX_ARRAY_TASKS: usize = 1_000_000;
const NO_ID: WarningKind =
    WarningKind { what: "rows without a job's id are left out", advice: "check the export" };
const NEVER_ELIGIBLE: WarningKind = WarningKind {
    what: "jobs that were never eligible to run are left out",
    advice: "one that is held or waits for another is no demand yet",
};
const UNCOUNTED_ARRAY: WarningKind = WarningKind {
    what: "waiting arrays whose range cannot be read count as one job",
    advice: "export with SLURM_BITSTR_LEN=0",
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct File {
    path: Scalars,
    #[serde(default)]
    time: TimeFile,
    tenant: Option<Scalar>,
    #[serde(default)]
    not_training: Scalars,
}

#[derive(Clone, Debug)]
pub(in crate::files) struct Config {
    time: TimeFormat,
    /// The field that names the tenant.
    tenant: Option<String>,
    /// The partitions and QOS whose jobs do not train.
    not_training: Vec<String>,
}

impl File {
    pub fn resolve(self, _: &Site, site_path: &Path, at: &KeyPath) -> Result<Export, Problem> {
        let tenant = self.tenant.map(|field| field.0);
        let config = Config { time: self.time.resolve(at)?, tenant, not_training: self.not_training.0 };
        Ok(Export::files(Paths::new(self.path, site_path, at)?, Format::Jobs(super::Config::Sacct(config))))
    }
}

/// What one block of rows held.
#[derive(Default)]
struct Parsed {
    jobs: Gatherer,
    /// The array tasks that its rows stand for, not counting each array's first.
    array_tasks: usize,
    first_step: Option<FileError>,
    /// The lines that are not whole rows. The rest of such a row may be in another block.
    partial_lines: Vec<Row>,
}

impl Config {
    pub(super) fn read(
        &self,
        files: &[PathBuf],
        request: Request,
        gatherer: &mut Gatherer,
    ) -> Result<(), FileError> {
        let tables = &Table::with_columns(files, "Start", FIELDS.split(',').chain(["JobIDRaw"]))?;
        let columns_of_times = |table: &Table| {
            table.note_what_is_left_out(&mut gatherer.tally);
            let columns = Columns::of(&table.header, self.tenant.as_deref())?;
            Ok::<_, FileError>(columns.times().into_iter().flatten().collect::<Vec<_>>())
        };
        let time_columns = tables.iter().map(columns_of_times).collect::<Result<Vec<_>, _>>()?;
        let times: Vec<_> = tables
            .iter()
            .zip(time_columns)
            .map(|(table, columns)| TimeReader::new(&self.time, table, columns, None))
            .collect();
        let (mut array_tasks, mut first_step) = (vec![0; tables.len()], None);
        let columns_of = |header: &Header| Columns::of(header, self.tenant.as_deref());
        let mut merge = |table: usize, mut parsed: Parsed, joined_rows: Vec<Row>| {
            let mut columns = PerHeader::default();
            for row in &joined_rows {
                self.parse(row, columns.of(row, columns_of)?, &times[table], request.site, &mut parsed)?;
            }
            first_step = first_step.take().or(parsed.first_step);
            array_tasks[table] += parsed.array_tasks;
            check_array_tasks(array_tasks[table]).map_err(|why| tables[table].file_error(why))?;
            gatherer.append(parsed.jobs, &tables[table])
        };
        let mut joiners: Vec<_> = tables.iter().map(|_| Joiner::default()).collect();
        read_in_parallel(
            tables,
            request.on_progress,
            PerHeader::default,
            |columns, table, line, parsed: &mut Parsed| {
                let columns = columns.of(line, columns_of)?;
                let Some(row) = columns.whole(line) else {
                    parsed.partial_lines.push(line.clone());
                    return Ok(());
                };
                self.parse(&row, columns, &times[table], request.site, parsed)
            },
            |table, parsed| {
                let (mut columns, mut rows) = (PerHeader::default(), Vec::new());
                for line in &parsed.partial_lines {
                    rows.extend(joiners[table].add(line, columns.of(line, columns_of)?)?);
                }
                merge(table, parsed, rows)
            },
        )?;
        for (table, joiner) in joiners.iter_mut().enumerate() {
            merge(table, Parsed::default(), joiner.finish()?)?;
        }
        first_step.filter(|_| gatherer.is_empty()).map_or(Ok(()), Err)
    }

    fn parse(
        &self,
        row: &Row,
        columns: &Columns,
        times: &TimeReader,
        site: &Site,
        Parsed { jobs, array_tasks, first_step, .. }: &mut Parsed,
    ) -> Result<(), FileError> {
        let cell = |column: Option<usize>| column.map_or("", |column| row.cell(column));
        let id = row.cell(columns.id);
        let mut leave_out = |kind| {
            jobs.tally.note(kind, 1, || row.error(format!("`{id}`")));
            Ok(())
        };
        if !columns.has_id(row) {
            // Without any time it is a blank row, a footer, or the rest of a text with a line break.
            let has_time =
                columns.times().into_iter().any(|column| cell(column).contains(|c: char| c.is_ascii_digit()));
            return if has_time { leave_out(NO_ID) } else { Ok(()) };
        }
        // A step, such as `12.batch`, runs within its job's allocation.
        if id.split('[').next().unwrap_or(id).contains('.') {
            first_step.get_or_insert_with(|| {
                row.error(format!(
                    "every id is that of a step, such as `{id}`; if a spreadsheet added decimals, remove them"
                ))
            });
            return Ok(());
        }
        row.check_shape()?;
        let [submit, eligible, start, end] =
            columns.times().map(|column| times.read(cell(column), None).map_err(|why| row.error(why)));
        let (state, nodes) = (cell(columns.state), cell(columns.nodes));
        // A job that is cancelled in the queue is given a start, but no nodes.
        let start = start?.filter(|_| {
            !nodes.eq_ignore_ascii_case("None assigned") && !state.eq_ignore_ascii_case("pending")
        });
        let (eligible, end) = (eligible?, end?);
        if !cell(columns.eligible).is_empty() && eligible.or(start).is_none() {
            return leave_out(NEVER_ELIGIBLE);
        }
        let resources = |column| Resources::parse(cell(column)).map_err(|why| row.error(why));
        let (requested, allocated) = (resources(columns.requested)?, resources(columns.allocated)?);
        let held = if cell(columns.allocated).is_empty() { requested } else { allocated };
        let mut attempt = Attempt {
            job: self.job(row, columns, requested.gpus, held),
            submit: submit?,
            eligible,
            start,
            end,
            is_over: !state.is_empty() && states::state(state).is_none_or(|state| state == JobState::Ended),
            nodes,
            gpus_held: Some(held.gpus),
            account: None,
            computes_the_rest: false,
        };
        let Some(tasks) = tasks(id) else {
            jobs.tally.note(UNCOUNTED_ARRAY, usize::from(id.contains('[')), || row.error(format!("`{id}`")));
            return jobs.add(attempt, site, row);
        };
        *array_tasks += tasks.len().saturating_sub(1);
        check_array_tasks(*array_tasks).map_err(|why| row.error(why))?;
        tasks.into_iter().try_for_each(|task| {
            attempt.job.id = task;
            jobs.add(attempt.clone(), site, row)
        })
    }

    fn job(&self, row: &Row, columns: &Columns, gpus_requested: u32, held: Resources) -> Job {
        let is_exempt =
            |&column: &usize| self.not_training.iter().any(|name| plain(name) == plain(row.cell(column)));
        let priority = columns.priority.and_then(|column| row.cell(column).parse::<f64>().ok());
        let state = columns.state.map_or("", |column| row.cell(column));
        Job {
            tenant: columns
                .tenants
                .iter()
                .map(|&column| row.cell(column))
                .find(|name| !name.is_empty())
                .map(Into::into),
            partition: columns
                .partition
                .map(|column| row.cell(column))
                .filter(|name| !name.is_empty())
                .map(Into::into),
            priority: priority.map_or(0, |priority| priority as i32),
            synchronous: !columns.queues.iter().any(is_exempt),
            nodes_requested: held.nodes,
            failed: states::is_machine_fault(state),
            ..Job::new(row.cell(columns.id), JobState::Waiting, gpus_requested)
        }
    }
}

fn check_array_tasks(count: usize) -> Result<(), String> {
    if count > MAX_ARRAY_TASKS {
        return Err(format!(
            "waiting arrays add more than the limit of {MAX_ARRAY_TASKS} jobs; leave them out of the export"
        ));
    }
    Ok(())
}

/// The ids of the array tasks that a row such as `12_[4-9,15%2]` represents.
fn tasks(id: &str) -> Option<Vec<String>> {
    let (array, range) = id.split_once('[')?;
    let range = range.strip_suffix(']')?.split('%').next()?;
    let (range, stride) = range
        .split_once(':')
        .map_or(Some((range, 1)), |(range, stride)| Some((range, stride.parse().ok()?)))?;
    let tasks = id_ranges::expand(&format!("{array}[{range}]")).ok().filter(|_| stride > 0)?;
    Some(tasks.into_iter().step_by(stride).collect())
}
