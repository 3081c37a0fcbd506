//! Shows on stderr how far a long task has come: a bar on a terminal, and a line now and then in a log.

use std::io::{IsTerminal, stderr};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

use crate::output;

/// The bar appears after this delay, so a quicker task shows nothing.
const BAR_AFTER: Duration = Duration::from_secs(1);
const LINE_EVERY: Duration = Duration::from_secs(5);

pub struct Progress {
    bar: ProgressBar,
    is_on_terminal: bool,
    /// The time since the start at which progress is next shown.
    due: Mutex<Duration>,
}

impl Progress {
    pub fn new(task: &'static str, total: u64) -> Self {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}%, {eta} left");
        let bar = ProgressBar::with_draw_target(Some(total), ProgressDrawTarget::hidden())
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
            .with_message(task)
            .with_finish(ProgressFinish::AndClear);
        let is_on_terminal = stderr().is_terminal();
        Self { bar, is_on_terminal, due: Mutex::new(if is_on_terminal { BAR_AFTER } else { LINE_EVERY }) }
    }

    pub fn advance(&self, amount: u64) {
        self.bar.inc(amount);
        let elapsed = self.bar.elapsed();
        let mut due = self.due.lock().unwrap_or_else(PoisonError::into_inner);
        if elapsed < *due {
            return;
        }
        if self.is_on_terminal {
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
            *due = Duration::MAX;
        } else {
            let share = self.bar.position() as f64 / self.bar.length().unwrap_or(1).max(1) as f64;
            output::note(format_args!("{}: {:.0}%", self.bar.message(), share.min(1.0) * 100.0));
            *due = elapsed + LINE_EVERY;
        }
    }
}
