//! Short content hashes that identify the versions of texts.

use std::sync::Arc;

use ring::digest::{SHA256, digest};

/// The first hex digits of a SHA-256, as `sha256sum` prints them.
pub type Version = Arc<str>;

const DIGITS: usize = 12;

pub fn of(content: impl AsRef<[u8]>) -> Version {
    digest(&SHA256, content.as_ref()).as_ref()[..DIGITS / 2]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect::<String>()
        .into()
}
