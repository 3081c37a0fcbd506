//! A copy of all the cluster's objects of one kind. It is listed once, and then follows a watch.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::connection::Connection;
use super::metadata::Metadata;

const PAGE_SIZE: &str = "500";
const MAX_PAGES: usize = 2000;
/// Each watch gives the changes since the last one, and then ends.
const WATCH_SECONDS: &str = "1";

pub(super) trait Object: DeserializeOwned {
    const PATH: &str;
    const FIELD_SELECTOR: &str = "";
    fn metadata(&self) -> &Metadata;
}

pub(super) struct Cache<T> {
    /// By namespace and name.
    pub objects: BTreeMap<(String, String), T>,
    /// The resource version that `objects` is up to date with. It is empty if they must be listed.
    version: String,
}

#[derive(Deserialize)]
struct Page<T> {
    metadata: Metadata,
    items: Vec<T>,
}

#[derive(Deserialize)]
struct Event<T> {
    r#type: Change,
    object: T,
}

#[derive(Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Change {
    Added,
    Modified,
    Deleted,
    Bookmark,
}

impl<T: Object> Cache<T> {
    pub fn new() -> Self {
        Self { objects: BTreeMap::new(), version: String::new() }
    }

    /// If the watch fails, as when its version has expired or the account may only list, everything is listed again.
    pub async fn update(&mut self, server: &Connection, keep: impl Fn(&T) -> bool) -> Result<(), String> {
        let query = |pairs: &[(&str, &str)]| {
            let mut query = form_urlencoded::Serializer::new(String::new());
            query.append_pair("fieldSelector", T::FIELD_SELECTOR).extend_pairs(pairs).finish()
        };
        let version = std::mem::take(&mut self.version);
        let watch = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("timeoutSeconds", WATCH_SECONDS),
            ("resourceVersion", &version),
        ];
        if !version.is_empty()
            && let Ok(answer) = server.get(T::PATH, &query(&watch)).await
            && let Ok(events) =
                serde_json::Deserializer::from_slice(&answer).into_iter().collect::<Result<Vec<_>, _>>()
        {
            self.version = version;
            events.into_iter().for_each(|event| self.apply(event, &keep));
            return Ok(());
        }
        let (mut objects, mut next) = (BTreeMap::new(), String::new());
        for _ in 0..MAX_PAGES {
            let answer = server.get(T::PATH, &query(&[("limit", PAGE_SIZE), ("continue", &next)])).await?;
            let page: Page<T> = serde_json::from_slice(&answer).map_err(|cause| {
                format!(
                    "{} is not a Kubernetes list: {:.200}; check the server's address",
                    T::PATH,
                    cause.to_string()
                )
            })?;
            objects
                .extend(page.items.into_iter().filter(&keep).map(|object| (object.metadata().key(), object)));
            next = page.metadata.r#continue.unwrap_or_default();
            if next.is_empty() {
                *self = Self { objects, version: page.metadata.resource_version };
                return Ok(());
            }
        }
        Err(format!("{} has more than the limit of {MAX_PAGES} pages of {PAGE_SIZE}", T::PATH))
    }

    fn apply(&mut self, Event { r#type, object }: Event<T>, keep: impl Fn(&T) -> bool) {
        self.version.clone_from(&object.metadata().resource_version);
        let key = object.metadata().key();
        match r#type {
            Change::Added | Change::Modified if keep(&object) => _ = self.objects.insert(key, object),
            Change::Added | Change::Modified | Change::Deleted => _ = self.objects.remove(&key),
            Change::Bookmark => {}
        }
    }
}
