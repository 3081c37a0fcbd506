//! Markup components that the views share. None of them depends on the page.

use maud::{Markup, Render, html};

use crate::show::indices::Figure;

const NAMES_SHOWN: usize = 6;

/// Alarm and warning are the only two status colours. Each comes with its own symbol and with text.
pub fn alarm(text: impl Render) -> Markup {
    html! { span.flag.alarm { (text) } }
}

pub fn warning(text: impl Render) -> Markup {
    html! { span.flag.warning { (text) } }
}

pub fn panel(title: impl Render, body: Markup) -> Markup {
    html! { section.panel { h2 { (title) } (body) } }
}

pub fn empty(text: &str) -> Markup {
    html! { p.muted { (text) } }
}

pub fn working() -> Markup {
    empty("This is being worked out from history.")
}

pub fn tile(name: &str, value: impl Render, detail: impl Render) -> Markup {
    html! { .tile { h2 { (name) } strong { (value) } p { (detail) } } }
}

/// A title that starts with `>` marks a numeric column. If there are no rows, `empty_text` is shown instead.
pub fn table<const N: usize>(
    titles: [&str; N],
    rows: impl IntoIterator<Item = [Markup; N]>,
    empty_text: &str,
) -> Markup {
    let mut rows = rows.into_iter().peekable();
    let class = |column: usize| titles[column].starts_with('>').then_some("number");
    if rows.peek().is_none() {
        return empty(empty_text);
    }
    html! {
        .scroll tabindex="0" {
            table {
                thead { tr { @for (column, title) in titles.iter().enumerate() { th class=[class(column)] { (title.trim_start_matches('>')) } } } }
                tbody { @for row in rows { tr { @for (column, cell) in row.iter().enumerate() { td class=[class(column)] { (cell) } } } } }
            }
        }
    }
}

pub fn figures(figures: Vec<Figure>) -> Markup {
    html! { dl.figures { @for Figure { name, value, detail } in figures { dt { (name) } dd { strong { (value) } " " (detail) } } } }
}

/// A mark on a gauge, at a share of its length.
pub fn at(class: &str, share: f64) -> Markup {
    html! { @if share.is_finite() { i class=(class) style=(format!("--at:{:.1}%", (share * 100.0).clamp(0.0, 100.0))) {} } }
}

/// A button for an order. The page's script asks for a name and a note, and then posts the order with the
/// `data-ids` of the enclosing element.
pub fn order(verb: &str, label: &str, question: &str, default_span: Option<&str>) -> Markup {
    html! {
        button type="button" class=(verb) data-order=(verb) data-question=(question) data-for=[default_span] {
            (label)
        }
    }
}

/// Lists the first few names, followed by a count of the rest.
pub fn list(names: &[impl AsRef<str>], show: impl Fn(&str) -> Markup) -> Markup {
    html! {
        @for (index, name) in names.iter().take(NAMES_SHOWN).enumerate() { @if index > 0 { ", " } (show(name.as_ref())) }
        @if names.len() > NAMES_SHOWN { " and " (names.len() - NAMES_SHOWN) " more" }
    }
}

pub fn text(text: impl Render) -> Markup {
    text.render()
}
