//! The states of a job, as Slurm names them.

use unstrand_model::message::JobState::{self, Ended, Running, Waiting};

/// The final states that are caused by a machine failure.
pub(crate) const MACHINE_FAULTS: [&str; 2] = ["node_fail", "boot_fail"];

pub(crate) const STATES: [(&str, JobState); 20] = [
    ("pending", Waiting),
    ("requeued", Waiting),
    ("expediting", Waiting),
    ("running", Running),
    ("configuring", Running),
    ("completing", Running),
    ("suspended", Running),
    ("resizing", Running),
    ("signaling", Running),
    ("stopped", Running),
    ("stage_out", Running),
    ("completed", Ended),
    ("cancelled", Ended),
    ("timeout", Ended),
    ("failed", Ended),
    ("node_fail", Ended),
    ("boot_fail", Ended),
    ("out_of_memory", Ended),
    ("deadline", Ended),
    ("preempted", Ended),
];

pub(crate) fn state(name: &str) -> Option<JobState> {
    STATES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|&(_, state)| state)
}

pub(crate) fn is_machine_fault(name: &str) -> bool {
    MACHINE_FAULTS.iter().any(|fault| fault.eq_ignore_ascii_case(name))
}
