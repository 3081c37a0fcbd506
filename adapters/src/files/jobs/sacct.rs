//! `kind: sacct`: what `sacct --parsable2` prints.

use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;
use unstrand_model::message::{Job, JobState};
use unstrand_model::problem::{FileError, KeyPath, Problem};
use unstrand_model::site::{Site, id_ranges};
use unstrand_model::yaml::{Scalar, Scalars};

use super::gather::{Attempt, Gatherer};
use crate::files::paths::Paths;
use crate::files::table::{Row, Table, plain};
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

struct Columns {
    id: usize,
    start: usize,
    end: usize,
    submit: Option<usize>,
    eligible: Option<usize>,
    state: Option<usize>,
    requested: Option<usize>,
    allocated: Option<usize>,
    nodes: Option<usize>,
    priority: Option<usize>,
    partition: Option<usize>,
    /// The first of these columns that is not blank names the tenant.
    tenants: Vec<usize>,
    queues: Vec<usize>,
}

impl Columns {
    fn of(table: &Table, tenant: Option<&str>) -> Result<Self, FileError> {
        let lacking = |what: &str| {
            table.error(
                &table.header,
                format!("this is no header with {what}; export with `sacct -P -o {FIELDS}`"),
            )
        };
        let any_of = |names: &[&str]| -> Result<Vec<usize>, FileError> {
            names.iter().filter_map(|name| table.find(name).transpose()).collect()
        };
        let columns = Self {
            id: *any_of(&["JobID", "JobIDRaw"])?.first().ok_or_else(|| lacking("JobID"))?,
            start: table.find("Start")?.ok_or_else(|| lacking("Start"))?,
            end: table.find("End")?.ok_or_else(|| lacking("End"))?,
            submit: table.find("Submit")?,
            eligible: table.find("Eligible")?,
            state: table.find("State")?,
            requested: table.find("ReqTRES")?,
            allocated: table.find("AllocTRES")?,
            nodes: table.find("NodeList")?,
            priority: table.find("Priority")?,
            partition: table.find("Partition")?,
            tenants: tenant
                .map_or_else(|| any_of(&["Account", "User"]), |name| Ok(vec![table.column(name)?]))?,
            queues: any_of(&["Partition", "QOS"])?,
        };
        columns.allocated.or(columns.requested).ok_or_else(|| lacking("AllocTRES"))?;
        Ok(columns)
    }
}

impl Config {
    pub(super) fn read(
        &self,
        file: &Path,
        request: Request,
        gatherer: &mut Gatherer,
    ) -> Result<(), FileError> {
        let mut table = Table::with_columns(file, FIELDS.split(',').chain(["JobIDRaw"]))?;
        // sacct quotes nothing, and a job's name may begin with a quote.
        table.ignores_quotes = table.separator == b'|';
        let columns = Columns::of(&table, self.tenant.as_deref())?;
        let time_columns = [columns.submit, columns.eligible, Some(columns.start), Some(columns.end)];
        let mut times =
            TimeReader::new(&self.time, &table, time_columns.into_iter().flatten().collect(), None);

        let mut array_tasks = 0;
        table.read(request.on_progress, |row| {
            let cell = |column: Option<usize>| column.map_or("", |column| row.cell(column));
            let id = row.cell(columns.id);
            // A step, such as `12.batch`, runs within its job's allocation.
            let is_job = id.starts_with(|c: char| c.is_ascii_digit())
                && !id.split('[').next().unwrap_or(id).contains('.');
            if !is_job || id.contains(' ') {
                return table.is_header(row, columns.id).map(drop);
            }
            table.check_shape(row)?;
            let mut stamp = |column: Option<usize>| {
                column
                    .map_or(Ok(None), |column| times.read(row, column, None))
                    .map_err(|why| table.error(row, why))
            };
            let [submit, eligible, start, end] = time_columns.map(&mut stamp);
            let (state, nodes) = (cell(columns.state), cell(columns.nodes));
            // A job that is cancelled in the queue is given a start, but no nodes.
            let start = start?.filter(|_| {
                !nodes.eq_ignore_ascii_case("None assigned") && !state.eq_ignore_ascii_case("pending")
            });
            let (eligible, end) = (eligible?, end?);
            // A job that is held, or waits for a dependency, does not count as demand yet.
            if !cell(columns.eligible).is_empty() && eligible.or(start).is_none() {
                return Ok(());
            }
            let resources = |column| Resources::parse(cell(column)).map_err(|why| table.error(row, why));
            let (requested, allocated) = (resources(columns.requested)?, resources(columns.allocated)?);
            let held = if cell(columns.allocated).is_empty() { requested } else { allocated };
            let mut attempt = Attempt {
                job: self.job(row, &columns, requested.gpus, held),
                submit: submit?,
                eligible,
                start,
                end,
                is_over: !state.is_empty()
                    && states::state(state).is_none_or(|state| state == JobState::Ended),
                nodes,
                gpus_held: Some(held.gpus),
                account: None,
                computes_the_rest: false,
            };
            let Some(tasks) = tasks(id) else {
                gatherer.tally.note(UNCOUNTED_ARRAY, 1, || table.error(row, format!("`{id}`")));
                return gatherer.add(attempt, &table, row);
            };
            array_tasks += tasks.len().saturating_sub(1);
            if array_tasks > MAX_ARRAY_TASKS {
                let advice = "leave them out of the export";
                return Err(table.error(
                    row,
                    format!("waiting arrays add more than the limit of {MAX_ARRAY_TASKS} jobs; {advice}"),
                ));
            }
            tasks.into_iter().try_for_each(|task| {
                attempt.job.id = task;
                gatherer.add(attempt.clone(), &table, row)
            })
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

/// The job's own id, or the ids of the array tasks that a row such as `12_[4-9,15%2]` represents.
fn tasks(id: &str) -> Option<Vec<String>> {
    let Some((array, range)) = id.split_once('[') else { return Some(vec![id.into()]) };
    let range = range.strip_suffix(']')?.split('%').next()?;
    let (range, stride) = range
        .split_once(':')
        .map_or(Some((range, 1)), |(range, stride)| Some((range, stride.parse().ok()?)))?;
    let tasks = id_ranges::expand(&format!("{array}[{range}]")).ok().filter(|_| stride > 0)?;
    Some(tasks.into_iter().step_by(stride).collect())
}
