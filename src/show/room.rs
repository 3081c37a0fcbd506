//! The room for new load, and what an assessment set aside, in words.

use unstrand_controller::assessment::{Assessment, Binding, RoomAt, RoomSummary, SetAside, SetAsideKind};
use unstrand_controller::capacity::RackPlan;
use unstrand_model::units::{Dimension, Watts};

use super::plan::racks_that_fit;
use super::{DETAIL, clock, names, section, table, wrapped};

/// The number of entries shown for each kind of data that was set aside.
const SET_ASIDE_SHOWN: usize = 5;

pub fn room(assessment: &Assessment, racks: Option<&RackPlan>) -> String {
    let Some(room) = &assessment.room else { return String::new() };
    let (titles, rows) = room_table(room);
    let notes = remarks(room).into_iter().chain(racks.map(racks_that_fit));
    let notes: String = notes.map(|note| wrapped("  ", DETAIL, &note)).collect();
    format!("\nRoom for more load, with any one feed lost\n{}{notes}", table(titles, rows))
}

/// The table's titles and rows. The column for the margin is left out if there is no margin.
pub fn room_table(room: &RoomSummary) -> (Vec<String>, Vec<Vec<String>>) {
    let line = |name: &str, all: String, within_margin: String| {
        [Some(name.into()), Some(all), (room.margin > 0.0).then_some(within_margin)]
            .into_iter()
            .flatten()
            .collect()
    };
    let row = |name, at: RoomAt| {
        line(name, Watts(at.watts_without_margin).to_string(), Watts(at.watts).to_string())
    };
    let margin = format!("keeping {} of every limit free", Dimension::Fraction.show(room.margin));
    let rows =
        vec![row("peak", room.peak), row("99.9th percentile", room.p99_9), row("99th percentile", room.p99)];
    (line("with the load at its", "up to the limits".into(), margin), rows)
}

pub fn remarks(room: &RoomSummary) -> Vec<String> {
    let unknown = (!room.unknown.is_empty()).then(|| {
        format!(
            "No room is counted on or below {}, whose load is not known. `unstrand check` says what to add.",
            names(&room.unknown)
        )
    });
    room.binds.iter().map(binding).chain(unknown).collect()
}

pub fn binding(Binding { feed, lost, time, watts, limit }: &Binding) -> String {
    let when = time.map(|time| format!(" at {} UTC", &clock(time)[..16])).unwrap_or_default();
    let (watts, limit) = (kilowatts(*watts), kilowatts(*limit));
    match lost {
        _ if feed == "contracted_power" => {
            format!("The contract binds: the present load is {watts} of its {limit}{when}.")
        }
        Some(lost) => {
            format!("{feed} binds: with {lost} lost, the present load takes {watts} of its {limit}{when}.")
        }
        None => format!("{feed} binds: the present load takes {watts} of its {limit}{when}."),
    }
}

/// Formats large loads in kW, because MW would round away the difference between a load and its limit.
pub fn kilowatts(watts: f64) -> String {
    if watts < 1e6 {
        Watts(watts).to_string()
    } else {
        format!("{} kW", super::numbers::decimals(watts / 1e3, 0))
    }
}

pub fn set_aside(all: &[SetAside]) -> String {
    section("Set aside", set_aside_lines(all))
}

pub fn set_aside_lines(all: &[SetAside]) -> Vec<String> {
    let line = |each: &SetAside| {
        let length = Dimension::Duration.show((each.to - each.from).as_seconds());
        let until = if each.kind == SetAsideKind::Sample { String::new() } else { format!(", for {length}") };
        format!("{} UTC{until}: {}.", clock(each.from), each.message)
    };
    let mut sorted: Vec<_> = all.iter().collect();
    sorted.sort_by_key(|each| each.kind);
    let of_kind = |alike: &[&SetAside]| {
        let rest = (alike.len() > SET_ASIDE_SHOWN).then(|| {
            format!("and {} more of this kind, which the JSON lists.", alike.len() - SET_ASIDE_SHOWN)
        });
        alike.iter().take(SET_ASIDE_SHOWN).map(|each| line(each)).chain(rest).collect::<Vec<_>>()
    };
    sorted.chunk_by(|a, b| a.kind == b.kind).flat_map(of_kind).collect()
}
