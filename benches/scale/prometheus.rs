//! Starts Prometheus, and gives it samples of the past.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use serde_json::Value;
use unstrand_model::message::Sample;
use unstrand_model::time::Time;

use crate::process::{Process, free_port};

const DATA: &str = "tsdb";

/// Starts it on the data in `folder`, and returns it with the start of its URLs.
pub fn start(folder: &Path, settings: &Value) -> Result<(Process, String)> {
    let (port, mut command) = (free_port()?, Command::new("prometheus"));
    std::fs::write(folder.join("prometheus.yml"), settings.to_string())?;
    command.arg("--config.file=prometheus.yml").arg(format!("--storage.tsdb.path={DATA}"));
    command.arg(format!("--web.listen-address=127.0.0.1:{port}")).current_dir(folder);
    Ok((Process::listening(&mut command, port)?, format!("http://127.0.0.1:{port}/api/v1")))
}

pub struct Backfill {
    folder: PathBuf,
    text: BufWriter<File>,
}

impl Backfill {
    pub fn new(folder: &Path) -> Result<Self> {
        Ok(Self { folder: folder.into(), text: BufWriter::new(File::create(folder.join("samples"))?) })
    }

    /// Adds a GPU's sample, with the shortest labels that tell the series apart.
    pub fn add(&mut self, sample: &Sample, time: Time) -> Result<()> {
        let (name, gpu, seconds) =
            (sample.signal.signal.name(), sample.signal.entity.index(), time.0 as f64 / 1e3);
        Ok(writeln!(self.text, r#"{name}{{gpu="{gpu}"}} {} {seconds}"#, sample.value?)?)
    }

    /// Makes compacted blocks, and returns their folder.
    pub fn finish(mut self) -> Result<PathBuf> {
        writeln!(self.text, "# EOF").and_then(|()| self.text.flush())?;
        let mut promtool = Command::new("promtool");
        promtool.args([
            "tsdb",
            "create-blocks-from",
            "--max-block-duration=18h",
            "openmetrics",
            "samples",
            DATA,
        ]);
        ensure!(
            promtool.current_dir(&self.folder).stdout(Stdio::null()).status()?.success(),
            "promtool failed"
        );
        Ok(self.folder.join(DATA))
    }
}
