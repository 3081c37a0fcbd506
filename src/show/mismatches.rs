//! Readings that fail a cross-check, with those of one kind together.

use indexmap::IndexMap;
use unstrand_model::report::MeterMismatch;
use unstrand_model::units::Dimension;

use super::names;

/// One paragraph for each kind of mismatch. It describes the longest mismatch in full, and names the entities
/// of the others.
pub fn grouped(all: &[MeterMismatch]) -> Vec<String> {
    let mut sorted: Vec<_> = all.iter().collect();
    sorted.sort_by(|a, b| b.seconds.unwrap_or(0.0).total_cmp(&a.seconds.unwrap_or(0.0)));
    let mut groups: IndexMap<_, Vec<_>> = IndexMap::new();
    sorted.into_iter().for_each(|each| groups.entry(each.kind).or_default().push(each));
    let lasted = |each: &MeterMismatch| each.seconds.map(|seconds| Dimension::Duration.show(seconds));
    let paragraph = |group: Vec<&MeterMismatch>| {
        let mut text = group[0].message.clone();
        text.extend(lasted(group[0]).map(|length| format!(". That lasted {length} in all")));
        if let [_, next, ..] = group[..] {
            let others: Vec<_> = group[1..].iter().map(|each| &each.entity).collect();
            text += &format!(". The same holds for {}", names(&others));
            text.extend(lasted(next).map(|length| format!(", for up to {length}")));
        }
        text + "."
    };
    groups.into_values().map(paragraph).collect()
}
