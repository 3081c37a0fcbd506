//! The table of every sink that the site file can set up.

use std::path::Path;
use std::sync::Arc;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use unstrand_model::problem::{KeyPath, Problem};
use unstrand_model::site::Site;
use unstrand_model::yaml::Raw;

use crate::sink::Sink;
use crate::{notify, publisher};

pub fn sink_kinds() -> Vec<SinkKind> {
    vec![
        SinkKind::new(publisher::KEY, publisher::File::resolve),
        SinkKind::new(notify::KEY, notify::File::resolve),
    ]
}

type Parse = dyn Fn(&Raw, &Site, &Path) -> Result<Arc<dyn Sink>, Problem>;

pub struct SinkKind {
    /// The sink's top-level key in the site file, which is also its name in the list of source health.
    pub key: &'static str,
    pub schema: fn(&mut SchemaGenerator) -> Schema,
    /// Takes the value of that key, the site, and the site file's path.
    pub parse: Box<Parse>,
}

impl SinkKind {
    fn new<F: DeserializeOwned + JsonSchema + 'static, S: Sink + 'static>(
        key: &'static str,
        resolve: fn(F, &Site, &Path, &KeyPath) -> Result<S, Problem>,
    ) -> Self {
        let parse = move |raw: &Raw, site: &Site, path: &Path| -> Result<Arc<dyn Sink>, Problem> {
            let at = KeyPath::default().key(key);
            Ok(Arc::new(resolve(raw.parse(&at)?, site, path, &at)?))
        };
        Self { key, schema: F::json_schema, parse: Box::new(parse) }
    }
}
