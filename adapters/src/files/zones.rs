//! The time zones that a file itself states: by an abbreviation in its dates, or in or above its header.

use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone};
use unstrand_model::site::time_zone;

use super::table::{Header, plain};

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

fn zone_in(text: &str) -> Option<TimeZone> {
    let words = text.split([' ', '(', ')', '[', ']', ',', '=']);
    let named = words.clone().filter(|word| word.contains('/')).find_map(|word| time_zone(word).ok());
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
    const JANUARY_AND_JULY: [i64; 2] = [1_767_225_600, 1_782_864_000];
    let mut times = JANUARY_AND_JULY.into_iter().filter_map(|second| Timestamp::from_second(second).ok());
    times.any(|time| a.to_offset(time) == b.to_offset(time))
}
