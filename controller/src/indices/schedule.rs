//! Follows the jobs that the scheduler lists, and books their time to their accounts.

use std::collections::{BTreeMap, VecDeque};

use unstrand_model::entity::{JobId, NodeId};
use unstrand_model::message::{Inputs, Job, JobState};
use unstrand_model::site::Site;
use unstrand_model::time::{Span, Time};

use super::allocation::Allocation;
use super::fragmentation::{Demand, Member};
use super::gpus::{Activity, Gpus};
use super::jobs::{JobAccounts, padding};
use super::sum_tree::SumTree;
use super::usage::Usage;
use crate::lists::{Marks, grown_to};
use crate::state::State;

/// When no job is waiting, this many of the most recently started jobs represent the demand.
const RECENT_JOBS: usize = 32;

#[derive(Clone)]
struct Listed {
    account: usize,
    job: Job,
    /// Its place among the waiting jobs.
    waiting: Option<Member>,
    /// `None` until time has passed while it runs.
    booking: Option<Booking>,
}

/// The time of a running job that is not in its account yet.
#[derive(Clone)]
struct Booking {
    from: Time,
    /// The counted time, and the usage of each GPU on unknown nodes, at `from`.
    counted: Span,
    elsewhere: Usage,
    /// One second of the GPUs that it names.
    named: Activity,
}

/// What a group of running jobs adds to the totals each second.
#[derive(Clone, Copy, Default)]
struct Running {
    usage: Usage,
    /// The GPUs of their nodes that they do not hold.
    padding: f64,
    /// The number of jobs on unknown nodes, and their GPUs. Those are not in `usage`.
    unlocated_jobs: f64,
    unlocated_gpus: f64,
}

impl std::ops::AddAssign for Running {
    fn add_assign(&mut self, other: Self) {
        self.usage += other.usage;
        self.padding += other.padding;
        self.unlocated_jobs += other.unlocated_jobs;
        self.unlocated_gpus += other.unlocated_gpus;
    }
}

#[derive(Clone, Default)]
pub(super) struct Schedule {
    accounts: JobAccounts,
    /// By the job's slot in the state, as are `running` and `changed`.
    listed: Vec<Option<Listed>>,
    running: SumTree<Running>,
    changed: Marks,
    allocation: Allocation,
    /// How many jobs each tenant has running.
    tenants: BTreeMap<String, usize>,
    waiting: Demand,
    recent: Demand,
    /// The members of `recent` with their accounts, oldest first.
    recent_members: VecDeque<(usize, Member)>,
    has_source: bool,
    /// How much of the period has been counted, and the usage so far of a GPU that a job holds on an unknown node.
    counted: Span,
    elsewhere: Usage,
}

impl Schedule {
    pub fn new(site: &Site) -> Self {
        Self { allocation: Allocation::new(site), ..Self::default() }
    }

    pub fn counted(&self) -> Span {
        self.counted
    }

    pub fn on_node_read(&mut self, node: NodeId) {
        self.allocation.on_change(node);
    }

    /// Follows the state, which has just recorded `inputs`.
    pub fn update(&mut self, state: &State, inputs: &Inputs) {
        let (site, jobs) = (state.site(), state.jobs());
        self.has_source = jobs.has_source();
        self.accounts.has_source |= self.has_source;
        let mut accounts: Vec<_> =
            inputs.jobs.iter().filter_map(|job| self.accounts.update(site, job)).collect();
        for report in &inputs.progress {
            self.accounts
                .accounts
                .get(&report.job)
                .and_then(|account| account.slot)
                .into_iter()
                .for_each(|slot| self.book(slot));
            self.accounts.add_report(report);
        }
        if inputs.has_every_job {
            accounts.extend(self.listed.iter().flatten().map(|listed| listed.account));
        }
        // A slot may have gone from one job to another, so all the old entries are removed first.
        let mut were_running = Vec::new();
        for &account in &accounts {
            let Some(slot) = self.accounts.accounts[account].slot else { continue };
            if self.listed[slot.index()].as_ref().map(|listed| &listed.job) != jobs.get(slot) {
                were_running.extend(self.remove(site, slot).then_some(account));
            }
        }
        were_running.sort_unstable();
        for account in accounts {
            let Some((id, entry)) =
                self.accounts.accounts.get_index(account).filter(|entry| entry.1.slot.is_none())
            else {
                continue;
            };
            let (was_running, demand) =
                (were_running.binary_search(&account).is_ok(), (entry.shape, entry.request));
            let job = jobs.slot_of(id).and_then(|slot| Some((slot, jobs.get(slot)?)));
            match job.map(|(_, job)| job.state == JobState::Running) {
                Some(true) if !was_running => {
                    self.recent_members.push_back((account, self.recent.join(demand.0, demand.1)));
                    self.keep_recent(RECENT_JOBS);
                }
                Some(false) if was_running => self.accounts.close(account),
                None => self.accounts.close(account),
                _ => {}
            }
            job.into_iter().for_each(|(slot, job)| self.add(site, slot, account, job));
        }
    }

    fn keep_recent(&mut self, count: usize) {
        for (account, member) in self.recent_members.drain(..self.recent_members.len().saturating_sub(count))
        {
            self.recent.leave(member, &mut self.accounts.accounts[account].demand);
        }
    }

    fn add(&mut self, site: &Site, slot: JobId, account: usize, job: &Job) {
        let entry = &mut self.accounts.accounts[account];
        entry.slot = Some(slot);
        // A job that the whole site could not hold waits for some other reason.
        let is_demand = job.state == JobState::Waiting && entry.request <= site.gpus.len() as f64;
        let waiting = is_demand.then(|| self.waiting.join(entry.shape, entry.request));
        *grown_to(&mut self.listed, slot.index()) =
            Some(Listed { account, job: job.clone(), waiting, booking: None });
        if job.state == JobState::Running {
            self.allocation.add(site, slot, job);
            self.changed.mark(slot.index());
            job.tenant.iter().for_each(|tenant| *self.tenants.entry(tenant.clone()).or_default() += 1);
            let running = match job.is_located() {
                true => Running { padding: padding(site, job), ..Running::default() },
                false => Running { unlocated_jobs: 1.0, unlocated_gpus: job.held(), ..Running::default() },
            };
            self.running.set(slot.index(), running);
        }
    }

    /// Returns whether the job was running.
    fn remove(&mut self, site: &Site, slot: JobId) -> bool {
        self.book(slot);
        let Some(Listed { account, job, waiting, .. }) = self.listed[slot.index()].take() else {
            return false;
        };
        let entry = &mut self.accounts.accounts[account];
        entry.slot = None;
        waiting.into_iter().for_each(|member| self.waiting.leave(member, &mut entry.demand));
        if job.state != JobState::Running {
            return false;
        }
        self.allocation.remove(site, slot, &job);
        self.running.set(slot.index(), Running::default());
        if let Some((tenant, count)) =
            job.tenant.as_ref().and_then(|tenant| Some((tenant, self.tenants.get_mut(tenant)?)))
        {
            *count -= 1;
            if *count == 0 {
                self.tenants.remove(tenant);
            }
        }
        true
    }

    /// Puts a running job's time so far into its account.
    fn book(&mut self, slot: JobId) {
        let Some(Listed { account, job, booking, .. }) = &mut self.listed[slot.index()] else { return };
        let Some((booking, running)) = booking.take().zip(self.running.get(slot.index())) else { return };
        let (account, seconds) =
            (&mut self.accounts.accounts[*account], (self.counted - booking.counted).as_seconds());
        account.usage += running.usage * seconds;
        if running.unlocated_jobs > 0.0 {
            account.usage += (self.elsewhere - booking.elsewhere) * running.unlocated_gpus;
        }
        account.held_seconds += seconds;
        account.estimate_phases(job, booking.named, booking.from, seconds);
        self.changed.mark(slot.index());
    }

    /// Counts the time from `from` to `to`, in which nothing changes.
    pub fn advance(&mut self, site: &Site, gpus: &Gpus, from: Time, to: Time) {
        if self.has_source {
            self.start_bookings(site, gpus, from);
            self.split_gpu_time(site, (to - from).as_seconds());
        }
        self.counted.0 += (to - from).0;
    }

    /// Books each job whose GPUs or neighbours have changed, and works out its usage from now on.
    fn start_bookings(&mut self, site: &Site, gpus: &Gpus, from: Time) {
        self.allocation.update(site, gpus, &mut self.changed);
        for slot in Vec::from_iter(self.changed.iter()) {
            self.book(JobId::new(slot));
            let Some(listed) =
                self.listed[slot].as_mut().filter(|listed| listed.job.state == JobState::Running)
            else {
                continue;
            };
            let (usage, named) = self.allocation.of_job(site, gpus, &listed.job);
            self.running.set(slot, Running { usage, ..self.running.get(slot).copied().unwrap_or_default() });
            listed.booking = Some(Booking { from, counted: self.counted, elsewhere: self.elsewhere, named });
        }
        self.changed.clear();
    }

    fn split_gpu_time(&mut self, site: &Site, seconds: f64) {
        let Running { usage: mut allocated, padding, unlocated_jobs, unlocated_gpus } = self.running.total();
        let (elsewhere, unscheduled) = self.allocation.elsewhere(unlocated_gpus);
        allocated += elsewhere * unlocated_gpus;
        self.elsewhere += elsewhere * seconds;
        if !self.tenants.is_empty() {
            *self.accounts.by_tenant_count.entry(self.tenants.len()).or_default() += allocated * seconds;
        }
        let (time, all) = (&mut self.accounts.gpu_time, site.gpus.len() as f64 * seconds);
        time.all += all;
        time.allocated += allocated.total * seconds;
        time.unscheduled += unscheduled * seconds;
        if unlocated_jobs == 0.0 {
            let demand = if self.waiting.is_empty() { &mut self.recent } else { &mut self.waiting };
            time.fragmented += demand.advance(&self.allocation.free, seconds);
            time.padding += padding * seconds;
            time.located += all;
        }
    }

    pub fn finish(mut self, site: &Site) -> JobAccounts {
        (0..self.listed.len()).for_each(|slot| _ = self.remove(site, JobId::new(slot)));
        self.keep_recent(0);
        self.accounts.close_all();
        self.accounts
    }
}
