//! The console: pages that the daemon renders, and that a small script refetches and patches into the
//! document. All text goes through maud, which escapes it.
//!
//! `idiomorph/` holds Idiomorph 0.8.0, unchanged from its npm package.

mod audit;
mod choice;
mod cooling;
mod entities;
mod finding;
mod findings;
mod floor;
mod frame;
mod health;
mod history;
mod jobs;
mod look;
mod overview;
mod parts;
mod policies;
mod power;
mod recommendations;
mod statement;
mod values;

use std::sync::Arc;

use maud::Markup;
use unstrand_controller::assessment::Assessment;
use unstrand_controller::policy::Why;
use unstrand_controller::state::HistoryBucket;
use unstrand_controller::statement::Statement;
use unstrand_model::journal::AuditEntry;
use unstrand_model::site::Site;

pub use self::choice::Choice;
pub use self::history::looks_back;
pub use self::look::Look;
pub use self::statement::statement_period;
use crate::charts;
use crate::insight::Explanation;
use crate::snapshot::{CachedHistory, Snapshot};

/// The number of rows on one page of a list.
pub const ROWS: usize = 100;

#[derive(Clone, Copy)]
pub struct Asset {
    pub path: &'static str,
    pub media_type: &'static str,
    pub text: &'static str,
}

pub const ASSETS: [Asset; 3] = [
    Asset { path: "/console.css", media_type: "text/css", text: include_str!("console.css") },
    Asset { path: "/charts.js", media_type: "text/javascript", text: charts::SCRIPT },
    Asset {
        path: "/console.js",
        media_type: "text/javascript",
        text: concat!(include_str!("idiomorph/idiomorph.min.js"), ";\n", include_str!("console.js")),
    },
];

/// A page's title and contents, or a message saying that the requested item does not exist.
type Drawn = Result<(String, Markup), String>;

macro_rules! views {
    ($($view:ident $path:literal $draw:path, $summary:literal;)*) => {
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub enum View {
            $($view,)*
        }

        impl View {
            pub const ALL: &[Self] = &[$(Self::$view,)*];

            pub fn path(self) -> &'static str {
                match self {
                    $(Self::$view => $path,)*
                }
            }

            pub fn summary(self) -> &'static str {
                match self {
                    $(Self::$view => concat!("The console: ", $summary),)*
                }
            }

            fn draw(self, page: &Page) -> Drawn {
                match self {
                    $(Self::$view => $draw(page),)*
                }
            }
        }
    };
}

views! {
    Overview "/" overview::draw, "the mode, the indices and the best actions";
    Power "/power" power::draw, "the power tree";
    Cooling "/cooling" cooling::draw, "each cooling loop";
    Floor "/floor" floor::draw, "racks, nodes and GPUs";
    Jobs "/jobs" jobs::draw, "jobs, stragglers and over-asking";
    Findings "/findings" findings::draw, "the open findings";
    Finding "/finding" finding::draw, "one finding";
    Recommendations "/recommendations" recommendations::draw, "decisions and gains";
    Statement "/statement" statement::draw, "what acting gained and cost";
    Audit "/audit" audit::draw, "the audit log";
    Health "/health" health::draw, "sources, points and what cannot be judged";
    Policies "/policies" policies::list, "the policies";
    Policy "/policy" policies::one, "one policy";
    History "/history" history::draw, "one signal's past";
}

/// Data that only some views need. An optional field is also `None` while it is being computed.
#[derive(Default)]
pub struct Extra {
    pub assessment: Option<Arc<Assessment>>,
    pub explanation: Option<Explanation>,
    /// The recent values of each signal in the finding's evidence, in the same order.
    pub windows: Vec<Vec<HistoryBucket>>,
    pub policy_text: Option<String>,
    pub why: Option<Result<Why, String>>,
    pub signal_history: Option<CachedHistory>,
    pub statement: Option<Result<Arc<Statement>, String>>,
    pub audit: Option<Result<Vec<(u64, AuditEntry)>, String>>,
}

pub struct Page<'a> {
    pub view: View,
    pub snapshot: &'a Snapshot,
    pub choice: &'a Choice,
    pub extra: &'a Extra,
    pub look: Look,
    pub needs_token: bool,
    pub is_stuck: bool,
}

impl Page<'_> {
    /// Returns whether the requested item was found, and the page's HTML.
    pub fn html(&self) -> (bool, String) {
        let drawn = self.view.draw(self);
        (drawn.is_ok(), frame::frame(self, drawn).into_string())
    }

    fn site(&self) -> &Site {
        &self.snapshot.hall.site
    }
}
