//! Writes a signal's history as the same JSON that serde would, in a fraction of the time. Formatting the rows
//! would otherwise take longer than reading them.

use std::io::Write;

use unstrand_model::time::Time;

use super::{Row, SignalHistory};

const MILLISECONDS_A_DAY: i64 = 86_400_000;
/// What most rows take.
const ROW_BYTES: usize = 112;

impl SignalHistory {
    pub fn to_json(&self) -> serde_json::Result<Vec<u8>> {
        let mut json = Vec::with_capacity(256 + ROW_BYTES * self.rows.len());
        let without_rows =
            Self { signal: self.signal.clone(), unit: self.unit.clone(), rows: Vec::new(), ..*self };
        serde_json::to_writer(&mut json, &without_rows)?;
        let (end, mut date) = (json.split_off(json.len() - "]}".len()), None);
        for &Row { time, value, min, max, quality } in &self.rows {
            json.extend_from_slice(br#"{"time":""#);
            write_time(&mut json, time, &mut date);
            json.extend_from_slice(br#"","value":"#);
            let start = json.len();
            serde_json::to_writer(&mut json, &value)?;
            let written = start..json.len();
            for (key, extreme) in [(br#","min":"#, min), (br#","max":"#, max)] {
                json.extend_from_slice(key);
                if extreme.map(f64::to_bits) == value.map(f64::to_bits) {
                    json.extend_from_within(written.clone());
                } else {
                    serde_json::to_writer(&mut json, &extreme)?;
                }
            }
            json.extend_from_slice(br#","quality":""#);
            json.extend_from_slice(quality.name().as_bytes());
            json.extend_from_slice(br#""},"#);
        }
        json.pop_if(|last| *last == b',');
        json.extend(end);
        Ok(json)
    }
}

/// `date` is the day of the previous time, and how that began, as in `2026-03-01T`.
fn write_time(json: &mut Vec<u8>, time: Time, date: &mut Option<(i64, [u8; 11])>) {
    let (day, of_day) = (time.0.div_euclid(MILLISECONDS_A_DAY), time.0.rem_euclid(MILLISECONDS_A_DAY) as u32);
    let Some((_, known)) = date.filter(|(known, _)| *known == day) else {
        let start = json.len();
        _ = write!(json, "{time}");
        *date = json[start..].first_chunk().filter(|text| text[10] == b'T').map(|&text| (day, text));
        return;
    };
    let digit = |unit: u32, base: u32| b'0' + (of_day / unit % base) as u8;
    let (hour, mut text) = ((of_day / 3_600_000) as u8, *b"0000-00-00T00:00:00.000Z");
    text[..11].copy_from_slice(&known);
    (text[11], text[12]) = (b'0' + hour / 10, b'0' + hour % 10);
    (text[14], text[15]) = (digit(600_000, 6), digit(60_000, 10));
    (text[17], text[18]) = (digit(10_000, 6), digit(1000, 10));
    (text[20], text[21], text[22]) = (digit(100, 10), digit(10, 10), digit(1, 10));
    // A fraction has no zeros at its end.
    let unused =
        [(1000, 4), (100, 2), (10, 1)].iter().find(|(unit, _)| of_day % unit == 0).map_or(0, |each| each.1);
    text[23 - unused] = b'Z';
    json.extend_from_slice(&text);
    json.truncate(json.len() - unused);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use unstrand_model::reading::Quality;

    use super::*;

    proptest! {
        #![proptest_config(unstrand_controller::testing::seeded(64))]

        #[test]
        fn it_is_what_serde_writes(
            start in prop_oneof![0..2_000_000_000_000_i64, -1_000_000_000_000_000..1_000_000_000_000_000_i64],
            unit in prop::sample::select(vec![1, 10, 100, 1000]),
            rows in prop::collection::vec((0..100_000_i64, any::<[Option<f64>; 2]>(), 0..4_usize), 0..30),
        ) {
            let row = |(later, [value, max], quality): (i64, [Option<f64>; 2], usize)| {
                Row { time: Time((start / unit + later) * unit), value, min: value, max, quality: Quality::ALL[quality] }
            };
            let rows = rows.into_iter().map(row).collect();
            let history = SignalHistory { signal: "a\"b.temp".into(), unit: "°C".into(), step_seconds: None, rows };
            prop_assert_eq!(String::from_utf8(history.to_json().unwrap()).unwrap(), serde_json::to_string(&history).unwrap());
        }
    }
}
