//! A store belongs to one site, because its orders and its records of devices would mislead any other.
//!
//! The site's name is in the database, which a backup includes. It is also in a file, which `restore` can read while a
//! daemon holds the database.

use std::io::Write;
use std::path::Path;

use unstrand_model::yaml::{Document, Scalar};

use crate::database::Changes;
use crate::error::{StoreError, failed};
use crate::layout::{Draft, SITE_FILE};
use crate::store::Store;

const SITE: &str = "site";

impl Store {
    /// Makes the store that of the site `name`. Another site's store is refused, unless it is to be adopted.
    pub fn claim(&self, name: &str, adopts: bool) -> Result<(), StoreError> {
        match self.owner()? {
            Some(owner) if owner != name && !adopts => {
                return Err(StoreError::OtherSite { place: self.folder().into(), owner, site: name.into() });
            }
            _ if owner_in_file(self.folder()).as_deref() == Some(name)
                && self.json::<String>(SITE)?.as_deref() == Some(name) =>
            {
                return Ok(());
            }
            _ => {}
        }
        let mut changes = Changes::default();
        changes.set(SITE, serde_json::to_vec(name).map_err(failed)?);
        self.0.database.commit(changes)?;
        let mut draft = Draft::of(self.folder().join(SITE_FILE))?;
        draft.file.write_all(name.as_bytes())?;
        Ok(draft.replace_original()?)
    }

    /// A store that has never been claimed belongs to the last site that ran on it.
    pub(crate) fn owner(&self) -> Result<Option<String>, StoreError> {
        let last_site = || {
            let version = self.replay_starts().ok()?.last()?.replay_header().ok()??.site;
            let document = Document::parse(Path::new(""), self.text(&version).ok()??).ok()?;
            Some(document.root().get("name")?.parse::<Scalar>(&Default::default()).ok()?.0)
        };
        Ok(self.json(SITE)?.or_else(last_site))
    }
}

pub(crate) fn owner_in_file(folder: &Path) -> Option<String> {
    std::fs::read_to_string(folder.join(SITE_FILE)).ok()
}
