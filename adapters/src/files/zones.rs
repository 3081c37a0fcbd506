//! The time zones that a file itself states: by an abbreviation in its dates, in or above its header, or in a column.

use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone, TimeZoneDatabase};
use unstrand_model::site::time_zone;

use super::table::{Header, plain};

const JANUARY_AND_JULY: [i64; 2] = [1_767_225_600, 1_782_864_000];
/// The names of a column of zones, normalised by [`plain`].
const COLUMN_NAMES: [&str; 6] = ["timezone", "tz", "utcoffset", "gmtoffset", "tzoffset", "timezoneoffset"];
/// Where several zones fit a description, one in these regions is meant, the earliest first.
const USUAL_REGIONS: [&str; 4] = ["US/", "Europe/", "Australia/", "Canada/"];

/// The offsets in minutes that each abbreviation stands for, the most usual first.
const ABBREVIATIONS: [(&str, &[i16]); 32] = [
    ("HST", &[-600]),
    ("AKST", &[-540]),
    ("AKDT", &[-480]),
    ("PST", &[-480, 480]),
    ("PDT", &[-420]),
    ("MST", &[-420]),
    ("MDT", &[-360]),
    ("CST", &[-360, 480]),
    ("CDT", &[-300]),
    ("EST", &[-300]),
    ("EDT", &[-240]),
    ("AST", &[-240, 180]),
    ("ADT", &[-180]),
    ("BRT", &[-180]),
    ("WET", &[0]),
    ("WEST", &[60]),
    ("BST", &[60, 360]),
    ("CET", &[60]),
    ("MEZ", &[60]),
    ("CEST", &[120]),
    ("MESZ", &[120]),
    ("EET", &[120]),
    ("EEST", &[180]),
    ("MSK", &[180]),
    ("IST", &[330, 60, 120]),
    ("SGT", &[480]),
    ("HKT", &[480]),
    ("AWST", &[480]),
    ("JST", &[540]),
    ("KST", &[540]),
    ("AEST", &[600]),
    ("AEDT", &[660]),
];

/// The offsets that an abbreviation may stand for, in minutes. There are none for an unknown one.
pub(super) fn offsets_of(abbreviation: &[u8]) -> &'static [i16] {
    ABBREVIATIONS.iter().find(|known| known.0.as_bytes() == abbreviation).map_or(&[], |known| known.1)
}

pub(super) fn offset(minutes: i16) -> Option<Offset> {
    Offset::from_seconds(i32::from(minutes) * 60).ok()
}

/// The zone that the name of a column of times states, as in `Time (UTC)`, or else a row above the header
/// such as `Time zone: Europe/Berlin`. It comes with the text that states it.
pub(super) fn stated(header: &Header, columns: &[usize]) -> Option<(TimeZone, String)> {
    let names = columns.iter().map(|&column| header.full_name(column));
    let details = header.above.iter().map(|row| row.filled().collect::<Vec<_>>().join(" "));
    let mut texts = names.chain(details.filter(|text| plain(text).contains("timezone")));
    texts.find_map(|text| Some((zone_in(&text)?, text)))
}

/// The column that gives each row's zone.
pub fn column(header: &Header) -> Option<usize> {
    header
        .row
        .cells()
        .position(|name| COLUMN_NAMES.contains(&&*plain(name.split(['(', '[']).next().unwrap_or(name))))
}

/// The zone in a cell of that column. A number is an offset in hours, or in minutes or seconds if it is too large for that.
pub fn in_cell(column_name: &str, cell: &str) -> Option<TimeZone> {
    let number = cell
        .parse::<f64>()
        .ok()
        .filter(|_| !cell.trim_start_matches(['+', '-']).starts_with('0') || cell.len() < 4);
    let Some(number) = number else {
        return time_zone(cell)
            .ok()
            .filter(|_| cell.starts_with(['+', '-']))
            .or_else(|| zone_in(cell))
            .or_else(|| by_place(cell, None));
    };
    let seconds = match number.abs() {
        ..=14.0 if !plain(column_name).contains("min") => number * 3600.0,
        ..=840.0 if number % 15.0 == 0.0 => number * 60.0,
        _ => number,
    };
    Offset::from_seconds(seconds as i32).ok().filter(|_| seconds % 900.0 == 0.0).map(TimeZone::fixed)
}

fn winter_and_summer(zone: &TimeZone) -> [Offset; 2] {
    let mut offsets = JANUARY_AND_JULY.map(|second| zone.to_offset(Timestamp::constant(second, 0)));
    offsets.sort();
    offsets
}

/// Finds a zone by its name and by its offsets in winter and summer. [`USUAL_REGIONS`] decides between several.
fn usual_zone(is_named: impl Fn(&str) -> bool, fit: impl Fn([Offset; 2]) -> bool) -> Option<TimeZone> {
    let all = TimeZoneDatabase::bundled();
    let mut names: Vec<_> =
        all.available().map(|name| name.to_string()).filter(|name| is_named(name)).collect();
    let region = |name: &str| USUAL_REGIONS.iter().take_while(|region| !name.starts_with(**region)).count();
    names.sort_by(|a, b| (region(a), a).cmp(&(region(b), b)));
    names.iter().filter_map(|name| all.get(name).ok()).find(|zone| fit(winter_and_summer(zone)))
}

/// The zone of a list of places as Windows writes it, such as `Amsterdam, Berlin` or `Eastern Time (US & Canada)`.
fn by_place(places: &str, in_winter: Option<Offset>) -> Option<TimeZone> {
    places.split(',').take(8).find_map(|place| {
        let place =
            place.split(" Time").next()?.trim().trim_end_matches(" Standard").trim_end_matches(" Daylight");
        let ending = format!("/{}", place.replace(' ', "_"));
        usual_zone(
            |name| name.ends_with(&ending) && !name.starts_with("Etc/"),
            |[winter, _]| in_winter.is_none_or(|offset| offset == winter),
        )
    })
}

/// The zone of a pair of abbreviations such as `CET/CEST`.
fn by_seasons(pair: &str) -> Option<TimeZone> {
    let offset_of = |name: &str| {
        if name == "GMT" { Some(Offset::UTC) } else { offset(*offsets_of(name.as_bytes()).first()?) }
    };
    let (first, second) = pair.split_once('/')?;
    let mut wanted = [offset_of(first)?, offset_of(second)?];
    wanted.sort();
    usual_zone(
        |name| USUAL_REGIONS.iter().any(|region| name.starts_with(region)),
        |offsets| offsets == wanted,
    )
}

fn zone_in(text: &str) -> Option<TimeZone> {
    let words = text.split([' ', '(', ')', '[', ']', ',', '=']);
    let mut with_slash = words.clone().filter(|word| word.contains('/'));
    let named = with_slash.find_map(|word| time_zone(word).ok().or_else(|| by_seasons(word)));
    // Windows gives the offset in winter, and then the places that keep summer time or not.
    let of_windows = || {
        let (offset, places) =
            text[text.find("(UTC").or_else(|| text.find("(GMT"))? + 1..].split_once(')')?;
        by_place(places, Some(winter_and_summer(&zone_in(offset)?)[0]))
    };
    let named = named.or_else(of_windows);
    named.or_else(|| {
        let upper = text.to_ascii_uppercase();
        if let Some((_, rest)) = upper.split_once("UTC").or_else(|| upper.split_once("GMT")) {
            let rest = rest.trim_start();
            let Some(digits) = rest.strip_prefix(['+', '-']) else {
                return Some(TimeZone::UTC);
            };
            let digits = digits.split(|c: char| !c.is_ascii_digit() && c != ':').next()?;
            let padding = if digits.split(':').next()?.len() % 2 == 1 { "0" } else { "" };
            return time_zone(&format!("{}{padding}{digits}", &rest[..1])).ok();
        }
        words.flat_map(|word| word.split('_')).find_map(|word| match offsets_of(word.as_bytes()) {
            &[minutes] => offset(minutes).map(TimeZone::fixed),
            _ => None,
        })
    })
}

/// Whether two zones show the same time in winter or in summer. A file that states `CET` may well keep summer
/// time.
pub(super) fn agree(a: &TimeZone, b: &TimeZone) -> bool {
    let mut times = JANUARY_AND_JULY.into_iter().filter_map(|second| Timestamp::from_second(second).ok());
    times.any(|time| a.to_offset(time) == b.to_offset(time))
}
