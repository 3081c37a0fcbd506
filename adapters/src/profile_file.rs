//! Finds and reads a profile, which is the data file that describes the points of one device model.

use std::path::Path;

use unstrand_model::problem::{KeyPath, Problem, beside, suggest};
use unstrand_model::signal::Signal;
use unstrand_model::yaml::{Document, Raw};

/// Each built-in profile's name and text.
pub(crate) type BuiltIn = &'static [(&'static str, &'static str)];

/// Embeds the named files of a folder in `profiles`.
macro_rules! built_in {
    ($folder:literal: $($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/../profiles/", $folder, $name, ".yaml")))),*]
    };
}
pub(crate) use built_in;

/// `name` is a path, the name of a file in `profiles` beside the site file, or else a built-in profile.
pub(crate) fn open<T>(
    name: &str,
    site_path: &Path,
    built_in: BuiltIn,
    read: impl Fn(&Raw) -> Result<T, Problem>,
) -> Result<T, String> {
    let is_path = name.ends_with(".yaml") || name.ends_with(".yml");
    let path =
        beside(site_path, Path::new(&if is_path { name.into() } else { format!("profiles/{name}.yaml") }));
    let document = match built_in.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)) {
        _ if is_path || path.exists() => Document::open(&path),
        Some((_, text)) => Document::parse(Path::new(name), (*text).into()),
        None => {
            let nearest = suggest(name, built_in.iter().map(|(known, _)| *known));
            return Err(format!("`{name}` is not built in, and there is no {}; {nearest}", path.display()));
        }
    };
    let document = document.map_err(|error| error.one_line())?;
    read(document.root())
        .map_err(|problem| document.locate(problem.into()).0.iter().map(|error| error.one_line()).collect())
}

/// The signal that a key of a profile's `points` names: a built-in one that is measured, or one of the site's `own`.
pub(crate) fn signal(name: &str, own: &[Signal], at: &KeyPath) -> Result<Signal, Problem> {
    let measured = || Signal::BUILT_IN.iter().chain(own).copied().filter(|signal| !signal.is_derived());
    measured().find(|signal| signal.name() == name).ok_or_else(|| {
        at.problem(format!("there is no signal `{name}`; {}", suggest(name, measured().map(Signal::name))))
    })
}
