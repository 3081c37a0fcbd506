//! The query parameters of a console page, and the links, switches and pagers that change them.

use indexmap::IndexMap;
use maud::{Markup, html};
use serde::Deserialize;
use unstrand_adapters::web::Url;

use super::{Page, ROWS, View};

/// A query's keys and values. A view ignores the keys that it does not know.
#[derive(Deserialize)]
#[serde(transparent)]
pub struct Choice(IndexMap<String, String>);

impl Choice {
    /// A blank value counts as absent.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(|value| value.trim()).filter(|value| !value.is_empty())
    }
}

impl View {
    /// A link to this view. The link is relative, so that a proxy can serve the console under a path prefix.
    pub(super) fn link(self, pairs: &[(&str, &str)]) -> String {
        let url = Url::parse_with_params("x:/", pairs.iter().filter(|pair| !pair.1.is_empty())).ok();
        match url.as_ref().and_then(Url::query) {
            None | Some("") => format!(".{}", self.path()),
            Some(query) => format!(".{}?{query}", self.path()),
        }
    }
}

impl Page<'_> {
    /// A link to this page with one query parameter changed, and the paging reset.
    pub(super) fn with(&self, key: &str, value: &str) -> String {
        let kept = self
            .choice
            .0
            .iter()
            .filter(|(its, _)| *its != key && !["page", "before"].contains(&its.as_str()));
        self.view.link(
            &kept
                .map(|(key, value)| (key.as_str(), value.as_str()))
                .chain([(key, value)])
                .collect::<Vec<_>>(),
        )
    }

    /// A row of links that set the parameter `key`. Each option is a value and its label.
    pub(super) fn switch(&self, name: &str, key: &str, chosen: &str, options: &[(&str, &str)]) -> Markup {
        html! {
            .switch role="group" aria-label=(name) {
                @for &(value, label) in options {
                    a href=(self.with(key, value)) aria-current=[(value == chosen).then_some("true")] { (label) }
                }
            }
        }
    }

    /// The chosen page of a list, and the links to its neighbours.
    pub(super) fn paged<'a, T>(&self, all: &'a [T]) -> (&'a [T], Markup) {
        let last = all.len().div_ceil(ROWS).max(1);
        let page =
            self.choice.get("page").and_then(|page| page.parse().ok()).unwrap_or(1_usize).clamp(1, last);
        let (start, end) = ((page - 1) * ROWS, all.len().min(page * ROWS));
        let links = html! {
            @if last > 1 {
                p.pager {
                    span.muted { (start + 1) " to " (end) " of " (all.len()) }
                    @if page > 1 { a href=(self.with("page", &(page - 1).to_string())) { "Previous" } }
                    @if page < last { a href=(self.with("page", &(page + 1).to_string())) { "Next" } }
                }
            }
        };
        (&all[start..end], links)
    }
}
