//! The texts of the policies and site files that have run, stored by version.

use std::sync::Arc;

use unstrand_model::version;

use crate::database::Changes;
use crate::error::{StoreError, failed};
use crate::store::Store;

const MAX_TEXTS: usize = 1000;
/// The key of the list of versions, in which the most recently used is last.
const ORDER: &str = "texts";

impl Store {
    pub fn text(&self, version: &str) -> Result<Option<String>, StoreError> {
        let bytes = self.0.database.long(&format!("text/{version}/"))?;
        bytes.map(|bytes| String::from_utf8(bytes).map_err(failed)).transpose()
    }

    pub(crate) fn keep_texts(&self, texts: &[Arc<str>]) -> Result<(), StoreError> {
        if texts.is_empty() {
            return Ok(());
        }
        let (database, mut changes) = (&self.0.database, Changes::default());
        let before: Vec<String> = self.json(ORDER)?.unwrap_or_default();
        let mut order = before.clone();
        for text in texts {
            let version = version::of(&**text).to_string();
            if order.extract_if(.., |kept| *kept == version).count() == 0 {
                database.set_long(&mut changes, &format!("text/{version}/"), Some(text.as_bytes()))?;
            }
            order.push(version);
        }
        for oldest in order.drain(..order.len().saturating_sub(MAX_TEXTS)) {
            database.set_long(&mut changes, &format!("text/{oldest}/"), None)?;
        }
        changes.set(ORDER, serde_json::to_vec(&order).map_err(failed)?);
        if order == before { Ok(()) } else { database.commit(changes) }
    }
}
