use proptest::prelude::*;

use super::text::{Series, lines};
use crate::testing::seeded;

#[test]
fn labels_may_hold_anything_and_other_metrics_are_passed_over() {
    let page = "\u{feff}# HELP w Watts.\r\n\r\nother{broken 1\nw{a=\"x,y} \\\"z\\\" \\\\\\n\", b = \"\",} 1.5e3 1700000000000\r\nw +Inf\nw{} NaN # {trace=\"1\"} 2\n";
    let found = lines(page, |name| name == "w").unwrap();
    assert_eq!(
        (found[0].series.label("a"), found[0].value, found[0].timestamp),
        ("x,y} \"z\" \\\n", 1500.0, Some(1_700_000_000_000))
    );
    assert!(found.len() == 3 && found[1].value.is_infinite() && found[2].value.is_nan());
}

#[test]
fn a_page_that_is_cut_off_or_is_html_is_refused() {
    for page in ["w 1\nw{a=\"x", "w 1\nw{a=\"x\"}", "\n<!DOCTYPE html>"] {
        assert!(lines(page, |name| name == "w").err().unwrap().contains("line 2"), "{page}");
    }
    assert!(
        ["w{a=~\"x\"}", "sum(w)", "w{a!=\"x\"}", ""].iter().all(|query| Series::selector(query).is_none())
    );
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn any_label_survives_quoting_and_no_cut_panics(label in r#"[a"\\\n,{}= é]{0,12}"#, length in 0..30_usize) {
        let line = format!("w{{a=\"{}\"}} 7", label.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"));
        let found = lines(&line, |_| true).unwrap();
        prop_assert_eq!(found[0].series.label("a"), label);
        let cut: String = line.chars().take(length).collect();
        prop_assert!(cut.is_empty() || cut == line || lines(&cut, |_| true).is_err());
    }
}
