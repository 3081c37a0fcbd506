mod csv;
mod csv_layouts;
mod energy;
mod headers;
mod jobs;
mod nvidia_smi;
mod stated;
mod workbooks;

use unstrand_model::problem::KeyPath;
use unstrand_model::site::SiteFile;
use unstrand_model::yaml::Document;

use super::{Contents, Request, Track};
use crate::sources::Sources;
use crate::testing::{START, seeded};

const SITE: &str = "name: test
feeds: [{ id: a, limit: 900 kW }, { id: b, limit: 900 kW }]
racks: [{ id: r }]
nodes: [{ id: 'n[1-3]', rack: r, gpus: 2 }]";

/// Reads some files through a source with these keys.
fn read(keys: &str, files: &[(&str, impl AsRef<[u8]>)]) -> Result<Contents, String> {
    let folder = tempfile::Builder::new().prefix("[exports]").tempdir().unwrap();
    files.iter().for_each(|(name, bytes)| std::fs::write(folder.path().join(name), bytes).unwrap());
    let text = format!("{SITE}\nsources: [{{ id: f, {keys} }}]");
    let document = Document::parse(&folder.path().join("site.yaml"), text).unwrap();
    let SiteFile { site, sources, .. } = SiteFile::from_yaml(document.root(), &KeyPath::default()).unwrap();
    let sources = Sources::from_yaml(sources, &crate::sources::source_kinds(), &site, document.path())
        .map_err(|found| document.locate(found).to_string())?;
    sources.files().next().unwrap().read(Request::everything(&site)).map_err(|error| error.one_line())
}

/// Each reading's minutes after noon on 1 March 2026, and its value in kW.
fn kilowatts(track: &Track) -> Vec<(i64, Option<f64>)> {
    track
        .samples()
        .map(|sample| ((sample.time - START).0 / 60_000, sample.value.ok().map(|watts| watts / 1e3)))
        .collect()
}

/// Reads `f.csv`, with these keys for its `time` and for the power of the feed `a`.
fn feed(time: &str, point: &str, text: impl AsRef<[u8]>) -> Result<Contents, String> {
    let keys = format!("kind: csv, path: f.csv, time: {{ {time} }}, points: {{ a.power: {{ {point} }} }}");
    read(&keys, &[("f.csv", text)])
}

/// Each reading's value in kW, to a thousandth. A bad one is -1.
fn values(track: &Track) -> Vec<f64> {
    kilowatts(track)
        .into_iter()
        .map(|reading| reading.1.map_or(-1.0, |kw| (kw * 1e3).round() / 1e3))
        .collect()
}

#[track_caller]
fn assert_warns(contents: &Contents, words: &[&str]) {
    let warnings: Vec<_> = contents.warnings.iter().map(|warning| warning.one_line()).collect();
    let is_reported = |words: &&str| warnings.iter().any(|warning| warning.contains(words));
    assert!(warnings.len() == words.len() && words.iter().all(is_reported), "{warnings:#?}");
}

#[track_caller]
fn assert_refused(result: Result<Contents, String>, line: usize, words: &str) {
    let error = result.unwrap_err();
    assert!(error.contains(&format!(":{line}: ")) && error.contains(words), "{error}");
}
