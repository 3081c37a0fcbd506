//! Templates, which let one entry cover many devices: a range such as `r[01-40]`, and placeholders such as
//! `{id}`.

use std::collections::HashSet;

use unstrand_model::entity::{Entity, EntityKind};
use unstrand_model::problem::{KeyPath, Problem};
use unstrand_model::site::{Site, id_ranges};

use crate::access::Access;
use crate::web::{Url, parse_url};

/// The entities that a name or range refers to. An existing id wins, since an id may itself contain brackets.
pub(crate) fn entities(site: &Site, name: &str, kinds: &[EntityKind]) -> Result<Vec<Entity>, String> {
    let names = match site.entity(name) {
        None if name.contains(['[', ',']) => id_ranges::expand_list(name)?,
        _ => vec![name.into()],
    };
    match names.iter().map(|name| site.find(name, kinds)).collect::<Result<Vec<_>, _>>()? {
        found if found.is_empty() => Err(format!("`{name}` names nothing; give an id or a range")),
        found => Ok(found),
    }
}

/// Replaces `{id}` with the id, `{n}` with its last number as written, and `{number}` with that number
/// without leading zeros.
pub(crate) fn fill(text: &str, id: &str) -> String {
    if !text.contains('{') {
        return text.into();
    }
    let digits = id.rsplit(|c: char| !c.is_ascii_digit()).find(|run| !run.is_empty()).unwrap_or_default();
    let number = digits.parse::<u128>().map_or(digits.into(), |number| number.to_string());
    text.replace("{n}", digits).replace("{number}", &number).replace("{id}", id)
}

/// Each entity's own URL.
pub(crate) fn urls(
    site: &Site,
    entities: &[Entity],
    url: &str,
    access: &Access,
    at: &KeyPath,
) -> Result<Vec<Url>, Problem> {
    let urls = entities.iter().map(|&entity| parse_url(&fill(url, site.name_of(entity)), access, at));
    let urls: Vec<_> = urls.collect::<Result<_, _>>()?;
    if urls.iter().collect::<HashSet<_>>().len() < urls.len() {
        return Err(at
            .key("url")
            .problem("url: several would be read from one device; put {id} or {n} in it"));
    }
    Ok(urls)
}
