use crate::support::{Folder, assert_within};

#[test]
fn the_publications_examples_come_out() {
    let plan = |flags: &str| Folder::with(&[]).run(&format!("plan {flags} --json")).json(0);
    let factors = "--ftr 0.30 --udc 64% --etr 0.41";
    assert_within(&plan(&format!("--gpus 1000 {factors}"))["effective_gpus"], 183.68, 1e-12);
    assert_eq!(plan(&format!("--need 5000 {factors}"))["gpus"], 27_222);
    let scheduled = plan("--gpus 2000 --tenants 32 --alpha 0.12 --better-alpha 0.06 --price 2 --cost 1.08");
    for (found, expected) in [
        (&scheduled["udc"], 0.36),
        (&scheduled["better"]["udc"], 0.63),
        (&scheduled["better"]["gained_gpus"], 540.0),
        (&scheduled["better"]["worth_per_year"], 9_460_800.0),
        (&scheduled["costs"]["owned"], 3.0),
        (&scheduled["costs"]["break_even_yield"], 0.54),
    ] {
        assert_within(found, expected, 1e-12);
    }
    assert_eq!(plan("--need 7 --udc 0.7 --etr 0.1")["gpus"], 100);
}

#[test]
fn a_question_without_an_answer_is_bad_usage() {
    for (flags, words) in [
        ("--gpus 10 --ftr 30", "from 0 to 1"),
        ("--gpus 10 --udc NaN", "from 0 to 1"),
        ("--gpus 10 --need 5", "cannot be used with"),
        ("--gpus 10 --udc 0.5 --tenants 4 --alpha 0.1", "cannot be used with"),
        ("--gpus 10 --tenants 4", "--alpha"),
        ("--need 10 --tenants 1024 --alpha 0.12", "no yield"),
        ("--ftr 0.3", "--gpus"),
        ("--site site.yaml", "--rack-power"),
    ] {
        Folder::with(&[]).run(&format!("plan {flags}")).assert_fails(2, words);
    }
}

#[test]
fn racks_are_counted_above_the_declared_load_and_above_the_measured_peak() {
    let site = "name: s
feeds: [{ id: a, limit: 100 kW, other_load: 70 kW }]
sources: [{ id: f, kind: csv, path: a.csv, time: { column: t, unit: s }, points: { a.power: { column: kw, unit: kW } } }]";
    let folder = Folder::with(&[("site.yaml", site), ("a.csv", "t,kw\n0,30\n60,55\n120,40\n")]);
    let racks = folder.run("plan --site site.yaml --rack-power 20kW --json").json(0)["racks"].take();
    assert_eq!(
        (racks["guaranteed"]["racks"].as_u64(), racks["measured"]["racks"].as_u64()),
        (Some(1), Some(2))
    );
    assert_eq!(racks["measured"]["binds_first"], "a");
}
