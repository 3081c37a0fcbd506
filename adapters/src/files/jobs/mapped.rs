//! `kind: jobs`: a CSV file with a row for each job, whose columns the site file names.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use unstrand_model::message::{Job, JobState, Phases};
use unstrand_model::problem::{FileError, KeyPath, Problem};
use unstrand_model::site::Site;
use unstrand_model::yaml::{Scalar, Scalars, any_case};

use super::RunAccount;
use super::gather::{Attempt, Gatherer, NO_GPU_COUNT, NO_TIME, ODD_PHASES};
use crate::files::numbers::{Decimal, NumberReader, flag};
use crate::files::paths::Paths;
use crate::files::table::{Header, PerHeader, Row, Table, plain, read_in_parallel};
use crate::files::times::{TimeFile, TimeFormat, TimeReader};
use crate::files::warnings::WarningKind;
use crate::files::{Export, Format, Request};
use crate::slurm::states::MACHINE_FAULTS;

const MAX_GPUS: f64 = 1e7;
/// The states in which a job has ended, normalised by `plain`.
const FINAL_STATES: [&str; 9] = [
    "completed",
    "succeeded",
    "finished",
    "failed",
    "cancelled",
    "canceled",
    "killed",
    "timeout",
    "nodefail",
];

const UNKNOWN_PRIORITY: WarningKind = WarningKind {
    what: "priorities that are no number count as 0",
    advice: "give their numbers under `priorities`",
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Field {
    Id,
    Tenant,
    Partition,
    Priority,
    Gpus,
    GpuShare,
    Nodes,
    NodeCount,
    Submit,
    Start,
    End,
    State,
    Training,
    Compute,
    Startup,
    DataLoading,
    Checkpoint,
    Sync,
    Redone,
    Checkpoints,
    Restarts,
}

use Field::*;

/// In the order of [`Phases::NAMES`].
const PHASES: [Field; 6] = [Compute, Startup, DataLoading, Checkpoint, Sync, Redone];

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct File {
    path: Scalars,
    #[serde(default)]
    time: TimeFile,
    #[serde(default, deserialize_with = "any_case")]
    decimal: Option<Decimal>,
    columns: IndexMap<Field, Scalar>,
    whole_gpu: Option<f64>,
    #[serde(default)]
    #[schemars(with = "IndexMap<String, i32>")]
    priorities: IndexMap<Scalar, i32>,
    machine_faults: Option<Scalars>,
    training: Option<Scalars>,
}

/// The words that cells are compared with are normalised by `plain`.
#[derive(Clone, Debug)]
pub(in crate::files) struct Config {
    time: TimeFormat,
    decimal: Option<Decimal>,
    columns: IndexMap<Field, Scalar>,
    /// What the `gpu_share` column holds for a whole GPU.
    whole_gpu: f64,
    priorities: IndexMap<String, i32>,
    machine_faults: Vec<String>,
    /// The values of the `training` column that mark a training job. `None` means that the column is yes or
    /// no.
    training: Option<Vec<String>>,
}

impl File {
    pub fn resolve(self, _: &Site, site_path: &Path, at: &KeyPath) -> Result<Export, Problem> {
        let has = |field| self.columns.contains_key(&field);
        if !(has(Id) && has(Start) && has(End) && (has(Gpus) || has(Nodes))) {
            return Err(at
                .key("columns")
                .problem("columns: name at least those of `id`, `start`, `end`, and `gpus` or `nodes`"));
        }
        for (key, is_given, field, name) in [
            ("whole_gpu", self.whole_gpu.is_some(), GpuShare, "gpu_share"),
            ("priorities", !self.priorities.is_empty(), Priority, "priority"),
            ("machine_faults", self.machine_faults.is_some(), State, "state"),
            ("training", self.training.is_some(), Training, "training"),
        ] {
            if is_given && !has(field) {
                return Err(at.key(key).problem(format!("`{key}` needs a `{name}` under `columns`; add it")));
            }
        }
        if self.whole_gpu.is_some_and(|whole| !whole.is_normal() || whole < 0.0) {
            return Err(at.key("whole_gpu").problem("whole_gpu: give a number above 0, such as 1000"));
        }
        let plain_words = |words: Scalars| words.0.iter().map(|word| plain(word)).collect();
        let config = Config {
            time: self.time.resolve(at)?,
            decimal: self.decimal,
            columns: self.columns,
            whole_gpu: self.whole_gpu.unwrap_or(1.0),
            priorities: self.priorities.into_iter().map(|(name, rank)| (plain(&name.0), rank)).collect(),
            machine_faults: self.machine_faults.map_or_else(|| MACHINE_FAULTS.map(plain).into(), plain_words),
            training: self.training.map(plain_words),
        };
        let format = Format::Jobs(super::Config::Mapped(Box::new(config)));
        Ok(Export::files(Paths::new(self.path, site_path, at)?, format))
    }
}

/// Reads the rows under one header.
struct Reader<'a> {
    config: &'a Config,
    columns: &'a IndexMap<Field, usize>,
    times: &'a TimeReader<'a>,
    numbers: &'a NumberReader<'a>,
}

impl Config {
    pub(super) fn read(
        &self,
        files: &[PathBuf],
        request: Request,
        gatherer: &mut Gatherer,
    ) -> Result<(), FileError> {
        let names = self.columns.values().map(|name| name.0.as_str());
        let tables = &Table::with_columns(files, &self.columns[&Start].0, names)?;
        let mut spellings = Vec::new();
        for table in tables {
            table.note_what_is_left_out(&mut gatherer.tally);
            let columns = self.columns_of(&table.header)?;
            let those_of =
                |fields: &[Field]| fields.iter().filter_map(|field| columns.get(field).copied()).collect();
            let numeric = those_of(&[&PHASES[..], &[Gpus, GpuShare, Priority]].concat());
            spellings.push((
                TimeReader::new(&self.time, table, those_of(&[Submit, Start, End]), self.decimal),
                NumberReader::new(table, numeric, self.decimal),
            ));
        }
        read_in_parallel(
            tables,
            request.on_progress,
            PerHeader::default,
            |columns, table, row, jobs| {
                let (columns, (times, numbers)) =
                    (columns.of(row, |header| self.columns_of(header))?, &spellings[table]);
                Reader { config: self, columns, times, numbers }.add(row, request.site, jobs)
            },
            |table, jobs| gatherer.append(jobs, &tables[table]),
        )
    }

    fn columns_of(&self, header: &Header) -> Result<IndexMap<Field, usize>, FileError> {
        self.columns.iter().map(|(&field, name)| Ok((field, header.column(&name.0)?))).collect()
    }
}

impl Reader<'_> {
    fn add(&self, row: &Row, site: &Site, gatherer: &mut Gatherer) -> Result<(), FileError> {
        let has_digit = |field| self.cell(row, field).contains(|c: char| c.is_ascii_digit());
        // A blank row, a footer or a total.
        if row.filled().nth(1).is_none() || self.cell(row, Id).eq_ignore_ascii_case("total") {
            return Ok(());
        }
        if ![Gpus, Nodes, Submit, Start, End].into_iter().any(has_digit) {
            let id = self.cell(row, Id);
            gatherer.tally.note(NO_TIME, usize::from(!id.is_empty()), || row.error(format!("`{id}`")));
            return Ok(());
        }
        row.check_shape()?;
        let attempt = self.attempt(row, gatherer).map_err(|why| row.error(why))?;
        attempt.map_or(Ok(()), |attempt| gatherer.add(attempt, site, row))
    }

    fn cell<'r>(&self, row: &'r Row, field: Field) -> &'r str {
        self.columns.get(&field).map_or("", |&column| row.cell(column))
    }

    fn number(&self, row: &Row, field: Field) -> Result<Option<f64>, String> {
        let is_fitting = |unit: &str| unit.is_empty() || (unit == "s" && PHASES.contains(&field));
        Ok(self.numbers.read(self.cell(row, field))?.filter(|read| is_fitting(read.1)).map(|read| read.0))
    }

    fn amount(&self, row: &Row, field: Field) -> Result<Option<f64>, String> {
        Ok(self.number(row, field)?.filter(|&number| number >= 0.0))
    }

    fn attempt<'r>(&self, row: &'r Row, gatherer: &mut Gatherer) -> Result<Option<Attempt<'r>>, String> {
        let (config, id) = (self.config, self.cell(row, Id));
        let [submit, start, end] =
            [Submit, Start, End].map(|field| self.times.read(self.cell(row, field), None));
        let (submit, start, end) = (submit?, start?, end?);
        if id.is_empty() && submit.or(start).is_some() {
            return Err("this job has no id; fill it in, or name another column as `id`".into());
        }
        let mut warn = |kind, text: &str| gatherer.tally.note(kind, 1, || row.error(format!("`{text}`")));
        let request = self.request(row)?;
        if request.is_none() && self.columns.contains_key(&Gpus) {
            warn(NO_GPU_COUNT, id);
            return Ok(None);
        }
        let rank = self.cell(row, Priority);
        let priority = config
            .priorities
            .get(&plain(rank))
            .copied()
            .or(self.number(row, Priority)?.map(|rank| rank as i32));
        if priority.is_none() && !rank.is_empty() {
            warn(UNKNOWN_PRIORITY, rank);
        }
        let account = self.account(row)?;
        if account.is_none()
            && PHASES.iter().any(|&phase| self.cell(row, phase).contains(|c: char| c.is_ascii_digit()))
        {
            warn(ODD_PHASES, id);
        }
        let (state, (gpus, gpu_share)) = (plain(self.cell(row, State)), request.unwrap_or((0, 1.0)));
        let job = Job {
            partition: Some(self.cell(row, Partition)).filter(|name| !name.is_empty()).map(Into::into),
            tenant: Some(self.cell(row, Tenant)).filter(|name| !name.is_empty()).map(Into::into),
            priority: priority.unwrap_or(0),
            synchronous: self.trains(row)?,
            gpu_share,
            nodes_requested: self
                .amount(row, NodeCount)?
                .filter(|&count| count >= 1.0)
                .map(|count| count as u32),
            failed: config.machine_faults.contains(&state),
            ..Job::new(id, JobState::Waiting, gpus)
        };
        Ok(Some(Attempt {
            job,
            submit,
            eligible: None,
            start,
            end,
            is_over: FINAL_STATES.contains(&state.as_str()),
            nodes: self.cell(row, Nodes),
            gpus_held: request.map(|request| request.0),
            account,
            computes_the_rest: !self.columns.contains_key(&Compute),
        }))
    }

    /// How many GPUs a job asks for, and what share of each.
    fn request(&self, row: &Row) -> Result<Option<(u32, f64)>, String> {
        let Some(gpus) = self.amount(row, Gpus)?.filter(|&gpus| gpus <= MAX_GPUS) else { return Ok(None) };
        if gpus == 0.0 {
            return Ok(Some((0, 1.0)));
        }
        let share = match self.numbers.read(self.cell(row, GpuShare))? {
            _ if self.cell(row, GpuShare).is_empty() => 1.0,
            Some((percent, "%")) => percent / 100.0,
            Some((share, "")) => share / self.config.whole_gpu,
            _ => return Ok(None),
        };
        if share > 1.0 {
            let cell = self.cell(row, GpuShare);
            return Err(format!(
                "the share `{cell}` is more than a whole GPU; add `whole_gpu`, such as 100 or 1000, to the source"
            ));
        }
        Ok((share > 0.0).then(|| (gpus.ceil() as u32, share * (gpus / gpus.ceil()))))
    }

    fn trains(&self, row: &Row) -> Result<bool, String> {
        let cell = self.cell(row, Training);
        match &self.config.training {
            Some(words) => Ok(words.contains(&plain(cell))),
            None if cell.is_empty() => Ok(!self.columns.contains_key(&Training)),
            None => flag(cell).ok_or_else(|| {
                format!("`{cell}` is neither yes nor no; list what marks a job that trains as the source's `training`")
            }),
        }
    }

    /// `None` unless every phase that has a column has a number.
    fn account(&self, row: &Row) -> Result<Option<Box<RunAccount>>, String> {
        if !PHASES.iter().any(|phase| self.columns.contains_key(phase)) {
            return Ok(None);
        }
        let mut seconds = [0.0; PHASES.len()];
        for (seconds, phase) in seconds.iter_mut().zip(PHASES) {
            match self.amount(row, phase)? {
                Some(amount) => *seconds = amount,
                None if self.columns.contains_key(&phase) => return Ok(None),
                None => {}
            }
        }
        Ok(Some(Box::new(RunAccount {
            phases: Phases::from_parts(seconds),
            checkpoints: self.amount(row, Checkpoints)?.map_or(0, |count| count as u32),
            restarts: self.amount(row, Restarts)?.map_or(0, |count| count as u32),
        })))
    }
}
