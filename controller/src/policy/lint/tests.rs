use crate::testing::Bench;

/// Each mistake as it is shown. The hook's body lies in a branch that never runs.
fn mistakes(body: &str, rest: &str) -> Vec<String> {
    let policy = format!("fn on_rack(rack) {{ if false {{\n{body}\n}} }}\n{rest}");
    let errors = Bench::new("", &policy).tick().policy_errors;
    errors.iter().map(|failure| failure.error.to_string()).collect()
}

#[test]
fn a_misspelling_is_shown_with_a_caret_and_the_nearest_name() {
    assert_eq!(
        mistakes("    let hot = rack.gpu_tmp.max(\"5m\");", ""),
        ["test.rhai:2: a rack has no `gpu_tmp`; did you mean `gpu_temp`?
     2 | let hot = rack.gpu_tmp.max(\"5m\");
       |                ^^^^^^^"]
    );
}

#[test]
fn every_kind_of_name_is_checked() {
    for (body, words) in [
        ("rack.headroom.now;", "a rack has no `headroom`"),
        ("rack.feeds[0].parent.hedroom.now;", "did you mean `headroom`?"),
        ("rack.feeds[rack.gpu_cont].id;", "did you mean `gpu_count`?"),
        ("for node in rack.nodes { for gpu in node.gpus { gpu.tmp.now; } }", "a GPU has no `tmp`"),
        ("rack.nodes.power.now;", "this is a list"),
        ("let power = rack.power; power.nwo;", "did you mean `now`?"),
        ("rack.power.meen(\"5m\");", "did you mean `mean`?"),
        ("rack.power.mean();", "give it a window"),
        ("rack.power.max(300);", "give it a window"),
        ("rack.power.mean(\"5\");", "not a length of time"),
        ("rack.power.now();", "without brackets"),
        ("if rack.power > 5 { }", "this is a signal"),
        ("`${watts(rack.power)}`;", "this is a signal"),
        ("rack.limits.inlet_tmp.max;", "did you mean `inlet_temp`?"),
        ("rack.limits.inlet_temp.mux;", "did you mean `max`?"),
        ("rack.labels.room;", "has the label `room`"),
        ("if rack.site.local_time.weekday == \"mon\" { }", "is never `mon`"),
        ("finding(\"X\", \"\", #{ severity: \"warn\" });", "`severity` is"),
        ("rack.has(\"zon\");", "did you mean `zone`?"),
        ("fnding(\"X\", \"\");", "did you mean `finding`?"),
        ("finding(\"X\");", "takes 2 or 3 arguments, not 1"),
        ("finding(\"X\", \"\", #{ wastd: 1 });", "did you mean `wasted`?"),
        ("propose_power_cap(rack, 500);", "takes a node or a GPU, not a rack"),
        ("param(\"least\");", "the parameter `least` is not declared"),
        ("declare_param(\"x\", 1, \"W\", \"\");", "at the top of the file"),
        ("rack.feeds[0].redundant_set.gpu_powr.mapped;", "did you mean `gpu_power`?"),
        ("server_factor(rack, \"5m\", 1.3, 0);", "takes a feed"),
        ("server_factor(rack.feeds[0], \"5x\", 1.3, 0);", "5x"),
        ("propose_no_preference(rack.feeds[0]);", "propose_no_preference takes a rack or a node"),
        ("let window = 1; windw;", "did you mean `window`?"),
        ("rack.nodes.filter(|node| node.overhed > 0);", "did you mean `overhead`?"),
        ("switch 1 { 1 => rack.zon, _ => 0 }", "did you mean `zone`?"),
    ] {
        let found = mistakes(body, "");
        assert!(
            found.len() == 1 && found[0].starts_with("test.rhai:2: ") && found[0].contains(words),
            "{body}: {found:?}"
        );
    }
}

#[test]
fn entities_are_followed_into_functions_and_every_mistake_is_listed() {
    let found = mistakes(
        "outer(rack.feeds[0]); outr(1);",
        "fn outer(feed) { inner(feed) }\nfn inner(it) { it.inlet_temp.now }",
    );
    assert!(found.len() == 2 && found[0].contains("did you mean `outer`?"), "{found:?}");
    assert!(found[1].starts_with("test.rhai:5: a feed has no `inlet_temp`"), "{found:?}");
}

#[test]
fn what_could_work_is_not_refused() {
    for (body, rest) in [
        (
            "either(rack); either(rack.feeds[0]);",
            "fn either(it) { if it.id == \"r\" { it.zone } else { it.limit } }",
        ),
        ("let it = rack; for i in 0..2 { if i > 0 { it.limit; } it = rack.feeds[0]; }", ""),
        ("let all = rack.nodes; all.push(rack); all[9].zone;", ""),
        ("let m = #{ mine: 1 }; m.later = 2; m[\"named\"] = 3; m.mine + m.later + m.named;", ""),
        ("let m = #{ twice: |x| 2 * x }; m.twice(1);", ""),
        ("TABLE.east;", "const TABLE = #{ east: 1 };"),
        ("rack.double();", "fn double() { this.gpu_count * 2 }"),
        ("rack.cooling_loop.coolant.density + rack.nodes.len + rack.id.len;", ""),
        ("let rack = rack.feeds[0]; rack.limit;", ""),
        (
            "min(1, 2) + max(rack.power, \"5m\") + 2.5.round(); 1 in [1]; !true; -rack.gpu_count; type_of(rack.power);",
            "",
        ),
        ("try { throw #{ code: 1 }; } catch (error) { error.code; }", ""),
        ("for (node, place) in rack.nodes { node.gpus[place].power.now; }", ""),
    ] {
        assert_eq!(mistakes(body, rest), [""; 0], "{body}");
    }
}

#[test]
fn hooks_and_intervals_that_would_never_count_are_refused() {
    for (rest, words) in [
        ("fn on_loop(cooling) {}", "did you mean `on_cooling_loop`?"),
        ("fn on_gpu(gpu) {}", "through `node.gpus`"),
        ("fn on_cooling_loop(loop) {}", "such as `loop`"),
        ("const EVRY = \"1m\";", "did you mean `EVERY`?"),
    ] {
        assert!(mistakes("", rest)[0].contains(words), "{:?}", mistakes("", rest));
    }
}
