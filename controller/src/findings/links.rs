//! Findings that follow from one cause, and the counting of their watts once.

use std::collections::HashMap;

use unstrand_model::report::Finding;

/// Drops each link to a finding that is not there, and sets `counted_watts` from each finding's `own` watts.
pub(crate) fn count_once(findings: &mut [Finding], own: impl Fn(&Finding) -> Option<f64>) {
    let places: HashMap<_, _> =
        findings.iter().enumerate().map(|(place, each)| ((&*each.pattern, &*each.entity), place)).collect();
    let causes: Vec<_> = (findings.iter().enumerate())
        .map(|(place, each)| {
            let cause = each.cause.as_ref()?;
            let at = *places.get(&(&*cause.pattern, &*cause.entity)).filter(|&&at| at != place)?;
            Some((at, cause.includes_this))
        })
        .collect();
    let watts: Vec<_> = findings.iter().map(|each| own(each).map(|watts| watts.max(0.0))).collect();

    // A finding that is a part itself covers no other, or two that name each other would both count nothing.
    let whole = |place: usize| {
        let (at, _) =
            causes[place].filter(|&(at, is_part)| is_part && causes[at].is_none_or(|cause| !cause.1))?;
        Some(at)
    };
    let mut parts = vec![0.0; findings.len()];
    for (place, watts) in watts.iter().enumerate() {
        whole(place).into_iter().for_each(|at| parts[at] += watts.unwrap_or(0.0));
    }
    for (place, finding) in findings.iter_mut().enumerate() {
        let covered =
            whole(place).filter(|&at| parts[at] > 0.0).map(|at| watts[at].unwrap_or(0.0) / parts[at]);
        finding.counted_watts = watts[place].map(|watts| watts * (1.0 - covered.unwrap_or(0.0)).max(0.0));
        finding.cause.take_if(|_| causes[place].is_none());
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::Bench;

    fn counted(whole: &str) -> Vec<(Option<f64>, bool)> {
        let policy = format!(
            "fn on_feed(f) {{ {whole} }}
fn on_rack(r) {{
    finding(\"PART\", \"\", #{{ stranded: 300, part_of: [\"WHOLE\", r.feeds[0]] }});
    finding(\"AFTER\", \"\", #{{ stranded: 50, caused_by: [\"WHOLE\", r.feeds[0]] }});
}}"
        );
        let site = "feeds: [{ id: f, limit: 9 kW }]\nracks: [{ id: a, feeds: [f] }, { id: b, feeds: [f] }]";
        let findings = Bench::new(site, &policy).tick().findings;
        let on_first_rack = findings.iter().filter(|finding| finding.entity == "a");
        on_first_rack.map(|finding| (finding.counted_watts, finding.cause.is_some())).collect()
    }

    #[test]
    fn parts_count_only_what_their_whole_does_not() {
        assert_eq!(counted("finding(\"WHOLE\", \"\", 1000);"), [(Some(0.0), true), (Some(50.0), true)]);
        assert_eq!(counted("finding(\"WHOLE\", \"\", 300);"), [(Some(150.0), true), (Some(50.0), true)]);
        assert_eq!(counted(""), [(Some(300.0), false), (Some(50.0), false)]);
    }
}
