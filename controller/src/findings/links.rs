//! Links findings that have one cause, so that their watts are counted only once.

use std::collections::HashMap;

use unstrand_model::report::Finding;

/// Drops each link to a finding that is not in the list, and sets `counted_watts` from each finding's `own`
/// watts.
pub(crate) fn count_once(findings: &mut [Finding], own: impl Fn(&Finding) -> Option<f64>) {
    let indices: HashMap<_, _> =
        findings.iter().enumerate().map(|(index, each)| ((&*each.pattern, &*each.entity), index)).collect();
    let causes: Vec<_> = (findings.iter().enumerate())
        .map(|(index, each)| {
            let cause = each.cause.as_ref()?;
            let cause_index = *indices
                .get(&(&*cause.pattern, &*cause.entity))
                .filter(|&&cause_index| cause_index != index)?;
            Some((cause_index, cause.includes_this))
        })
        .collect();
    let watts: Vec<_> = findings.iter().map(|each| own(each).map(|watts| watts.max(0.0))).collect();

    // A finding that is itself part of another includes no others. Otherwise two findings that name each
    // other would both count as zero.
    let whole = |index: usize| {
        let (cause_index, _) = causes[index]
            .filter(|&(cause_index, is_part)| is_part && causes[cause_index].is_none_or(|cause| !cause.1))?;
        Some(cause_index)
    };
    let mut parts = vec![0.0; findings.len()];
    for (index, watts) in watts.iter().enumerate() {
        whole(index).into_iter().for_each(|cause_index| parts[cause_index] += watts.unwrap_or(0.0));
    }
    for (index, finding) in findings.iter_mut().enumerate() {
        let covered = whole(index)
            .filter(|&cause_index| parts[cause_index] > 0.0)
            .map(|cause_index| watts[cause_index].unwrap_or(0.0) / parts[cause_index]);
        finding.counted_watts = watts[index].map(|watts| watts * (1.0 - covered.unwrap_or(0.0)).max(0.0));
        finding.cause.take_if(|_| causes[index].is_none());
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
