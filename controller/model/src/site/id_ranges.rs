//! Slurm-style ranges in ids, such as `n[01-04,09]` and `r[1-2]n[1-8]`.

/// The most ids that one pattern may expand to. The limit is checked before the ids are generated.
const MAX_IDS: u64 = 100_000;

pub fn expand(pattern: &str) -> Result<Vec<String>, String> {
    let malformed = || format!("`{pattern}` is not a valid range; write one such as n[01-04] or n[1-3,7]");
    let mut ids = vec![String::new()];
    let mut rest = pattern;
    while let Some((prefix, after)) = rest.split_once('[') {
        let (list, tail) = after.split_once(']').ok_or_else(malformed)?;
        let runs: Vec<_> = list.split(',').map(Run::parse).collect::<Option<_>>().ok_or_else(malformed)?;
        let count: u64 = runs.iter().map(|run| u64::from(run.last - run.first) + 1).sum();
        if count.saturating_mul(ids.len() as u64) > MAX_IDS {
            return Err(format!(
                "`{pattern}` stands for more than the limit of {MAX_IDS} ids; check the range"
            ));
        }
        let numbers: Vec<_> = runs.iter().flat_map(Run::numbers).collect();
        ids = ids
            .iter()
            .flat_map(|id| numbers.iter().map(move |number| format!("{id}{prefix}{number}")))
            .collect();
        rest = tail;
    }
    if rest.contains(']') {
        return Err(malformed());
    }
    Ok(ids.into_iter().map(|id| id + rest).collect())
}

/// Expands several patterns that are separated by commas or spaces.
pub fn expand_list(list: &str) -> Result<Vec<String>, String> {
    let mut is_in_range = false;
    let patterns = list.split(|c: char| {
        is_in_range = c == '[' || (is_in_range && c != ']');
        !is_in_range && (c == ',' || c.is_whitespace())
    });
    let mut ids = Vec::new();
    for pattern in patterns.filter(|pattern| !pattern.is_empty()) {
        ids.extend(expand(pattern)?);
        if ids.len() as u64 > MAX_IDS {
            return Err(format!("the list stands for more than the limit of {MAX_IDS} ids; check it"));
        }
    }
    Ok(ids)
}

struct Run {
    first: u32,
    last: u32,
    width: usize,
}

impl Run {
    fn parse(text: &str) -> Option<Self> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let run = Self {
            first: first.trim().parse().ok()?,
            last: last.trim().parse().ok()?,
            width: first.trim().len(),
        };
        (run.first <= run.last).then_some(run)
    }

    fn numbers(&self) -> impl Iterator<Item = String> {
        (self.first..=self.last).map(|number| format!("{number:0width$}", width = self.width))
    }
}

#[cfg(test)]
mod tests {
    use super::expand;

    #[test]
    fn ranges_keep_their_padding() {
        assert_eq!(expand("n[08-10,12]x").unwrap(), ["n08x", "n09x", "n10x", "n12x"]);
        assert_eq!(expand("r[1-2]n[9-10]").unwrap(), ["r1n9", "r1n10", "r2n9", "r2n10"]);
        assert_eq!(expand("plain").unwrap(), ["plain"]);
    }

    #[test]
    fn malformed_and_huge_ranges_are_refused() {
        for pattern in ["n[4-1]", "n[1-", "n1]", "n[a-b]", "n[]", "n[0-4000000000]", "[1-999][1-999]"] {
            assert!(expand(pattern).is_err(), "{pattern}");
        }
    }
}
