//! A folder of numbered files of frames. Only the newest file grows. The oldest files are deleted whole,
//! which frees their disk space at once.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use unstrand_model::time::Time;

use crate::frames;

#[derive(Clone)]
pub(crate) struct SegmentDir(pub PathBuf);

/// One segment file. Its name, `NUMBER_TIME_COUNT.MARK`, is the only index.
#[derive(Clone)]
pub(crate) struct Segment {
    pub path: PathBuf,
    pub number: u64,
    /// A time no later than any record in the file.
    pub time: Time,
    /// The number of entries or recorded milliseconds before this file. Retention uses this count, never the
    /// clock.
    pub count: u64,
    pub mark: String,
    pub bytes: u64,
}

impl Segment {
    pub fn named(path: PathBuf, bytes: u64) -> Option<Self> {
        let (numbers, mark) = path.file_name()?.to_str()?.split_once('.')?;
        let [number, time, count] = numbers.split('_').collect::<Vec<_>>()[..] else { return None };
        let (number, time, count, mark) =
            (number.parse().ok()?, Time(time.parse().ok()?), count.parse().ok()?, mark.into());
        Some(Self { number, time, count, mark, bytes, path })
    }
}

pub(crate) struct SegmentWriter {
    file: File,
    pub path: PathBuf,
    pub number: u64,
    pub bytes: u64,
}

impl SegmentWriter {
    /// After a failure the file may end in a partial frame, and must not be appended to again.
    pub fn append(&mut self, body: &[u8]) -> io::Result<()> {
        self.bytes += frames::append(&mut self.file, body)?;
        Ok(())
    }

    /// Appends bytes that are whole frames already.
    pub fn append_frames(&mut self, frames: &[u8]) -> io::Result<()> {
        self.bytes += frames.len() as u64;
        self.file.write_all(frames)
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }
}

impl SegmentDir {
    /// Lists the segments, oldest first.
    pub fn segments(&self) -> io::Result<Vec<Segment>> {
        let entries = match std::fs::read_dir(&self.0) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?.collect::<Result<Vec<_>, _>>()?,
        };
        let mut segments: Vec<_> = entries
            .iter()
            .filter_map(|entry| Segment::named(entry.path(), entry.metadata().ok()?.len()))
            .collect();
        segments.sort_unstable_by_key(|segment| segment.number);
        Ok(segments)
    }

    /// The segments that may hold data from `start` to `end`. Segment times are assumed to increase.
    pub fn during(segments: &[Segment], start: Time, end: Time) -> impl Iterator<Item = &Segment> {
        let first = segments.iter().rposition(|segment| segment.time < start).unwrap_or(0);
        segments[first..].iter().filter(move |segment| segment.time <= end)
    }

    /// Creates the next segment with its first frame. If that frame cannot be written, the file is removed.
    pub fn begin(&self, time: Time, count: u64, mark: &str, first: &[u8]) -> io::Result<SegmentWriter> {
        let number = self.segments()?.last().map_or(1, |last| last.number.saturating_add(1));
        let path = self.0.join(format!("{number:010}_{}_{count}.{mark}", time.0));
        std::fs::create_dir_all(&self.0)?;
        let mut writer =
            SegmentWriter { file: File::create_new(&path)?, path: path.clone(), number, bytes: 0 };
        writer.append(first).inspect_err(|_| _ = std::fs::remove_file(&path))?;
        Ok(writer)
    }

    /// Removes the oldest segment while the total size exceeds `bytes` or that segment lies wholly before
    /// `count`. The newest segment is never removed.
    pub fn prune(&self, bytes: u64, count: u64) -> io::Result<()> {
        self.prune_groups(bytes, count, |_| true)
    }

    /// Like [`Self::prune`], but a segment that does not start a group is removed with the one before it.
    pub fn prune_groups(&self, bytes: u64, count: u64, starts_group: fn(&Segment) -> bool) -> io::Result<()> {
        let segments = self.segments()?;
        let mut total: u64 = segments.iter().map(|segment| segment.bytes).sum();
        let groups: Vec<_> = segments.chunk_by(|_, next| !starts_group(next)).collect();
        for [oldest, next] in groups.array_windows() {
            if total <= bytes && next[0].count > count {
                break;
            }
            for segment in *oldest {
                std::fs::remove_file(&segment.path)?;
                total -= segment.bytes;
            }
        }
        Ok(())
    }
}

/// The size in bytes of a file, or of a folder and its contents. A file that is deleted meanwhile counts as
/// zero.
pub(crate) fn size_of(path: &Path) -> u64 {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| size_of(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0, |file| file.len()),
    }
}
