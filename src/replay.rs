//! The site's files, replayed through the policies.

use std::path::Path;

use unstrand_adapters::csv;
use unstrand_controller::assessment::{Assessment, Assessor};
use unstrand_controller::problem::FileError;
use unstrand_controller::time::Time;

use crate::failure::Failure;
use crate::output;
use crate::setup::Setup;

pub fn replay(
    setup: &Setup,
    site_path: &Path,
    _from: Option<Time>,
    _to: Option<Time>,
) -> Result<Assessment, Failure> {
    let mut tracks = Vec::new();
    for file in setup.sources.files() {
        let contents = file.read()?;
        contents
            .warnings
            .iter()
            .for_each(|warning| output::note(format_args!("warning: {}", warning.one_line())));
        tracks.extend(contents.tracks);
    }
    if tracks.is_empty() {
        return Err(FileError::new(
            site_path,
            None,
            "has no history to assess; add a source with `kind: csv`",
        )
        .into());
    }
    for track in &tracks {
        let plausible = setup.site.plausible(track.signal);
        let mut absurd =
            track.samples().filter_map(|sample| sample.value.ok()).filter(|value| !plausible.contains(value));
        if let Some(first) = absurd.next() {
            let (name, unit, count) = (
                setup.site.signal_name(track.signal),
                track.signal.signal.dimension().symbol(),
                1 + absurd.count(),
            );
            output::note(format_args!(
                "warning: {name}: impossible values, such as {first:?} {unit}, count as bad readings: {count}; check its unit"
            ));
        }
    }

    let mut assessor =
        Assessor::new(setup.site.clone(), &setup.policies, tracks.iter().map(|track| track.signal));
    csv::in_order(&tracks).for_each(|(now, inputs)| assessor.observe(&inputs, now));
    Ok(assessor.finish())
}
