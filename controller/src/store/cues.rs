//! What a replay needs beside the inputs, in postcard. Long values are split over keys that end in a count.
//!
//! Tree `cues` maps the place after a record to its script. Tree `settings` maps an [`Entrance`] to its setting.
//! Tree `texts` maps a version to that text of a policy or of the site file.

use serde::de::DeserializeOwned;

use super::{Bookmark, Store, StoreError, failed};
use crate::replay::{Cue, Cues, Setting};
use crate::time::Time;
use crate::version;

const CHUNK_BYTES: usize = 32 * 1024;

#[derive(Clone)]
pub(crate) struct CueTrees {
    scripts: sled::Tree,
    settings: sled::Tree,
    texts: sled::Tree,
}

/// Where a replay can begin.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Entrance {
    pub place: Bookmark,
    pub time: Time,
    /// Whether a replay cannot run through it: the daemon started here, or records before it were lost.
    pub is_break: bool,
}

impl Entrance {
    fn key(self) -> Vec<u8> {
        [&self.place.0[..], &self.time.0.to_be_bytes(), &[self.is_break.into()]].concat()
    }

    fn from_key(key: &[u8]) -> Option<Self> {
        let (place, rest) = key.split_first_chunk()?;
        let (time, rest) = rest.split_first_chunk()?;
        Some(Self {
            place: Bookmark(*place),
            time: Time(i64::from_be_bytes(*time)),
            is_break: *rest.first()? != 0,
        })
    }
}

impl Store {
    /// A policy or site file as it once ran.
    pub fn text(&self, version: &str) -> Result<Option<String>, StoreError> {
        self.cues()?.text(version)
    }

    pub(crate) fn cues(&self) -> Result<CueTrees, StoreError> {
        CueTrees::open(&self.db)
    }
}

impl CueTrees {
    pub(super) fn open(db: &sled::Db) -> Result<Self, StoreError> {
        Ok(Self {
            scripts: db.open_tree("cues")?,
            settings: db.open_tree("settings")?,
            texts: db.open_tree("texts")?,
        })
    }

    /// Writes what goes before the record that follows `place`, and returns how many bytes retention must count.
    pub(super) fn begin(&self, place: Bookmark, cues: &Cues) -> Result<u64, StoreError> {
        for text in &cues.texts {
            let version = version::of(&**text);
            if self.texts.scan_prefix(&*version).next().is_none() {
                write(&self.texts, version.as_bytes(), &postcard::to_stdvec(text).map_err(failed)?)?;
            }
        }
        let Some(setting) = &cues.setting else { return Ok(0) };
        let entrance = Entrance { place, time: Time(setting.time), is_break: setting.is_break };
        let bytes = postcard::to_stdvec(setting).map_err(failed)?;
        write(&self.settings, &entrance.key(), &bytes).map(|()| bytes.len() as u64)
    }

    pub(super) fn end(&self, place: Bookmark, script: &[u8]) -> Result<(), StoreError> {
        write(&self.scripts, &place.0, script)
    }

    pub(super) fn prune(&self, up_to: Bookmark) -> Result<(), StoreError> {
        for tree in [&self.scripts, &self.settings] {
            while let Some((key, _)) = tree.first()?.filter(|(key, _)| key.first_chunk() <= Some(&up_to.0)) {
                tree.remove(key)?;
            }
        }
        Ok(())
    }

    /// The oldest first.
    pub fn entrances(&self) -> Result<Vec<Entrance>, StoreError> {
        let keys: Vec<_> = self.settings.iter().keys().collect::<Result<_, _>>()?;
        let mut entrances: Vec<_> = keys.iter().filter_map(|key| Entrance::from_key(key)).collect();
        entrances.dedup();
        Ok(entrances)
    }

    pub fn setting(&self, entrance: Entrance) -> Result<Option<Setting>, StoreError> {
        read(&self.settings, &entrance.key())
    }

    pub fn script(&self, place: Bookmark) -> Result<Vec<Cue>, StoreError> {
        Ok(read(&self.scripts, &place.0)?.unwrap_or_default())
    }

    pub fn text(&self, version: &str) -> Result<Option<String>, StoreError> {
        if version.len() == version::DIGITS { read(&self.texts, version.as_bytes()) } else { Ok(None) }
    }
}

fn write(tree: &sled::Tree, key: &[u8], value: &[u8]) -> Result<(), StoreError> {
    let mut batch = sled::Batch::default();
    for (count, chunk) in (0_u32..).zip(value.chunks(CHUNK_BYTES)) {
        batch.insert([key, &count.to_be_bytes()].concat(), chunk);
    }
    Ok(tree.apply_batch(batch)?)
}

fn read<T: DeserializeOwned>(tree: &sled::Tree, key: &[u8]) -> Result<Option<T>, StoreError> {
    let chunks: Vec<_> = tree.scan_prefix(key).values().collect::<Result<_, _>>()?;
    (!chunks.is_empty()).then(|| postcard::from_bytes(&chunks.concat()).map_err(failed)).transpose()
}
