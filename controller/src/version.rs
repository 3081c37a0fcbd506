//! Short names for texts, by their content.

use std::sync::Arc;

use ring::digest::{SHA256, digest};

/// The first 12 hex digits of a SHA-256, as `sha256sum` prints them.
pub type Version = Arc<str>;

pub fn of(content: impl AsRef<[u8]>) -> Version {
    digest(&SHA256, content.as_ref()).as_ref()[..6]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect::<String>()
        .into()
}
