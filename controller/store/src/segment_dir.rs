//! A folder of numbered files of frames. Only the newest grows, and the oldest go whole, which frees their disk at once.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use unstrand_model::time::Time;

use crate::frames;

#[derive(Clone)]
pub(crate) struct SegmentDir(pub PathBuf);

/// One file. Its name, `NUMBER_TIME_COUNT.MARK`, is all the index there is.
#[derive(Clone)]
pub(crate) struct Segment {
    pub path: PathBuf,
    pub number: u64,
    /// No later than anything in it.
    pub time: Time,
    /// How many entries or recorded milliseconds came before it. Retention goes by this, never by the clock.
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

pub(crate) struct Growing {
    file: File,
    pub number: u64,
    pub bytes: u64,
}

impl Growing {
    /// After a failure it may end in part of a frame, and must be given up.
    pub fn append(&mut self, body: &[u8]) -> io::Result<()> {
        self.bytes += frames::append(&mut self.file, body)?;
        Ok(())
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }
}

impl SegmentDir {
    /// The oldest first.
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

    /// Those that may hold something from `start` to `end`, for files whose times rise.
    pub fn during(mut segments: Vec<Segment>, start: Time, end: Time) -> impl Iterator<Item = Segment> {
        let first = segments.iter().rposition(|segment| segment.time < start).unwrap_or(0);
        segments.split_off(first).into_iter().filter(move |segment| segment.time <= end)
    }

    /// Starts the next with its first frame, or leaves none.
    pub fn begin(&self, time: Time, count: u64, mark: &str, first: &[u8]) -> io::Result<Growing> {
        let number = self.segments()?.last().map_or(1, |last| last.number.saturating_add(1));
        let path = self.0.join(format!("{number:010}_{}_{count}.{mark}", time.0));
        std::fs::create_dir_all(&self.0)?;
        let mut growing = Growing { file: File::create_new(&path)?, number, bytes: 0 };
        growing.append(first).inspect_err(|_| _ = std::fs::remove_file(&path))?;
        Ok(growing)
    }

    /// Removes the oldest while all take more than `bytes`, or lie wholly before `count`. The newest stays.
    pub fn prune(&self, bytes: u64, count: u64) -> io::Result<()> {
        let segments = self.segments()?;
        let mut total: u64 = segments.iter().map(|segment| segment.bytes).sum();
        for [oldest, next] in segments.array_windows() {
            if total <= bytes && next.count > count {
                break;
            }
            std::fs::remove_file(&oldest.path)?;
            total -= oldest.bytes;
        }
        Ok(())
    }
}

/// The bytes in a file, or in a folder and all below it. What goes meanwhile counts nothing.
pub(crate) fn size_of(path: &Path) -> u64 {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| size_of(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0, |file| file.len()),
    }
}
