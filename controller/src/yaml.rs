//! The only module that knows `serde_yaml`: it reads documents, and maps key paths to lines.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;
use serde::de::{
    self, DeserializeOwned, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor,
};
use serde_path_to_error::Segment;
use serde_yaml::{Location, Value};

use crate::problem::{FileError, FileErrors, KeyPath, Problem, Step, suggest};
use crate::text_file::{self, MIB};

const SIZE_LIMIT: u64 = 16 * MIB;
/// Finding a line costs a pass over the text, and nobody reads further than this.
const PROBLEMS_SHOWN: usize = 20;

const BLANK: &str = "the value is empty; fill it in, or remove the key";

/// What a draft holds where only the user knows the value.
pub const PLACEHOLDER: &str = "FILL_IN";

/// A YAML file with valid syntax.
pub struct Document {
    path: PathBuf,
    text: String,
    root: Raw,
}

impl Document {
    pub fn open(path: &Path) -> Result<Self, FileError> {
        Self::parse(path, text_file::read(path, SIZE_LIMIT)?)
    }

    pub fn parse(path: &Path, text: String) -> Result<Self, FileError> {
        let syntax_error = |error: serde_yaml::Error| {
            let line = error.location().map(|at| at.line());
            FileError::new(path, line, format!("this is not valid YAML: {error}{}", usual_fix(&text, line)))
                .quoting(&text)
        };
        let mut root: Value = serde_yaml::from_str(&text).map_err(syntax_error)?;
        // One pass leaves the `<<` of an anchor that has one itself.
        while has_merge(&root) {
            root.apply_merge().map_err(syntax_error)?;
        }
        Ok(Self { path: path.into(), text, root: Raw(root) })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn root(&self) -> &Raw {
        &self.root
    }

    /// Gives each problem its line.
    pub fn locate(&self, problems: Vec<Problem>) -> FileErrors {
        let unshown = problems.len().saturating_sub(PROBLEMS_SHOWN);
        let mut errors: Vec<_> = (problems.into_iter().take(PROBLEMS_SHOWN))
            .map(|Problem { at, message }| {
                let place = self.place_of(&at);
                FileError::new(&self.path, Some(place.as_ref().map_or(1, Location::line)), message)
                    .at_column(place.map(|place| place.column()))
                    .quoting(&self.text)
            })
            .collect();
        errors.sort_by_key(|error| error.line);
        if unshown > 0 {
            errors.push(FileError::new(&self.path, None, format!("and {unshown} more")));
        }
        FileErrors(errors)
    }

    pub fn line_of(&self, path: &KeyPath) -> Option<usize> {
        self.place_of(path).map(|place| place.line())
    }

    /// The place of `path`, or of its nearest ancestor that is written out.
    fn place_of(&self, path: &KeyPath) -> Option<Location> {
        // serde_yaml gives positions only to errors, so raise one on arrival.
        (1..=path.0.len()).rev().find_map(|depth| {
            Seek(&path.0[..depth])
                .deserialize(serde_yaml::Deserializer::from_str(&self.text))
                .err()?
                .location()
        })
    }
}

/// Part of a document whose type is not yet known.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(transparent)]
pub struct Raw(Value);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Count {
    from: i64,
    step: Option<i64>,
}

impl Raw {
    pub fn map_of(key: &str, text: &str) -> Self {
        Self(Value::Mapping([(key.into(), text.into())].into_iter().collect()))
    }

    /// Reads this value, which stands at `at`, as a `T`.
    pub fn parse<T: DeserializeOwned>(&self, at: &KeyPath) -> Result<T, Problem> {
        serde_path_to_error::deserialize(&self.0).map_err(|error| {
            let at = error.path().iter().fold(at.clone(), |at, segment| match segment {
                Segment::Seq { index } => at.index(*index),
                Segment::Map { key } => at.key(key),
                Segment::Enum { .. } | Segment::Unknown => at,
            });
            let message = plain_words(&error.inner().to_string(), &at);
            at.problem(message)
        })
    }

    /// Removes `key` from a map and reads its value, so that the rest can be read as another type.
    pub fn take<T: DeserializeOwned>(&mut self, key: &str, at: &KeyPath) -> Result<T, Problem> {
        let map = self.0.as_mapping_mut().ok_or_else(|| at.problem("keys and values belong here"))?;
        if let Some(value) = map.shift_remove(key) {
            return Self(value).parse(&at.key(key));
        }
        let misspelt = map
            .keys()
            .filter_map(Value::as_str)
            .find(|written| strsim::osa_distance(&written.to_lowercase(), key) <= 1);
        Err(match misspelt {
            Some(written) => {
                at.key(written).problem(format!("unknown key `{written}`; did you mean `{key}`?"))
            }
            None => at.problem(format!("`{key}` is required here; add it")),
        })
    }

    /// A key that is left blank must not quietly mean its default, such as no TLS.
    pub fn refuse_blanks_in(&self, blocks: &[&str], at: &KeyPath) -> Result<(), Problem> {
        fn first_blank(value: &Value) -> Option<Vec<Step>> {
            let below = |step, inner| Some([vec![step], first_blank(inner)?].concat());
            match value {
                Value::Null => Some(Vec::new()),
                Value::Mapping(keys) => {
                    keys.iter().find_map(|(key, inner)| below(Step::Key(key.as_str()?.into()), inner))
                }
                Value::Sequence(items) => {
                    items.iter().enumerate().find_map(|(index, inner)| below(Step::Index(index), inner))
                }
                _ => None,
            }
        }
        let found = blocks.iter().find_map(|block| {
            Some((at.key(block), first_blank(self.0.get(block).filter(|inner| !inner.is_null())?)?))
        });
        let Some((block, steps)) = found else { return Ok(()) };
        let at = KeyPath([block.0, steps].concat());
        Err(at.problem(plain_words(BLANK, &at)))
    }

    /// This map, with the keys of `other` in place of its own.
    pub fn overlaid(&self, other: &Self) -> Self {
        match (self.0.clone(), other.0.clone()) {
            (Value::Mapping(mut keys), Value::Mapping(others)) => {
                keys.extend(others);
                Self(Value::Mapping(keys))
            }
            _ => other.clone(),
        }
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.get(key).is_some()
    }

    pub fn is_map(&self) -> bool {
        self.0.is_mapping()
    }

    pub fn as_text(&self) -> Option<&str> {
        self.0.as_str()
    }

    /// One instance of a template: its texts pass through `fill`, and `{ from, step }` becomes the number at `index`.
    pub fn instance(&self, index: usize, fill: &impl Fn(&str) -> String) -> Self {
        let Some(keys) = self.0.as_mapping() else { return self.clone() };
        let value = |value: &Value| match value {
            Value::String(text) => fill(text).into(),
            Value::Mapping(_) => Count::deserialize(value).map_or_else(
                |_| value.clone(),
                |Count { from, step }| {
                    step.unwrap_or(1).saturating_mul(index as i64).saturating_add(from).into()
                },
            ),
            _ => value.clone(),
        };
        Self(Value::Mapping(keys.iter().map(|(key, written)| (key.clone(), value(written))).collect()))
    }

    /// The items of a list, or else the value itself, each with its path.
    pub fn one_or_many(self, at: &KeyPath) -> Vec<(Self, KeyPath)> {
        match self.0 {
            Value::Sequence(items) => {
                items.into_iter().enumerate().map(|(index, item)| (Self(item), at.index(index))).collect()
            }
            value => vec![(Self(value), at.clone())],
        }
    }

    /// This map as YAML text, without some of its keys.
    pub fn to_text_without(&self, keys: &[&str]) -> String {
        let mut value = self.0.clone();
        keys.iter().for_each(|key| _ = value.as_mapping_mut().map(|map| map.shift_remove(key)));
        // A value that was read from YAML can always be written as YAML.
        serde_yaml::to_string(&value).unwrap_or_default()
    }
}

fn has_merge(value: &Value) -> bool {
    match value {
        Value::Mapping(mapping) => mapping.contains_key("<<") || mapping.values().any(has_merge),
        Value::Sequence(items) => items.iter().any(has_merge),
        _ => false,
    }
}

/// The fix for a syntax error's line, if it holds one of the mistakes that are hard to see.
fn usual_fix(text: &str, line: Option<usize>) -> &'static str {
    static BARE_RANGE: LazyLock<Regex> = LazyLock::new(|| crate::pattern(r"[\s\[,][\w.-]+\[\d"));
    let line = line.and_then(|line| text.lines().nth(line.checked_sub(1)?)).unwrap_or_default();
    if BARE_RANGE.is_match(line) {
        "; put a range in quotes, as in \"n[01-04]\""
    } else if line.starts_with("```") {
        "; remove the lines with ```"
    } else if line.contains('\t') {
        "; indent with spaces, not tabs"
    } else if text.contains('\u{a0}') {
        "; replace the file's non-breaking spaces with plain ones"
    } else {
        ""
    }
}

/// Rewords serde's messages for operators, and adds the fix.
fn plain_words(message: &str, at: &KeyPath) -> String {
    static QUOTED: LazyLock<Regex> = LazyLock::new(|| crate::pattern("`([^`]*)`"));
    static TYPES: LazyLock<Regex> =
        LazyLock::new(|| crate::pattern(r"expected (struct \w+|[uif]\d+|usize|a sequence|a map)$"));

    static QUOTED_NUMBER: LazyLock<Regex> =
        LazyLock::new(|| crate::pattern(r#"string "[\d.]+", expected a (whole )?number.*"#));

    let mut quoted = QUOTED.captures_iter(message).map(|found| found.extract::<1>().1[0]);
    let first = quoted.next().unwrap_or_default();
    let keyed = |message: &str| match at.0.last() {
        Some(Step::Key(key)) => format!("{key}: {message}"),
        _ => message.into(),
    };
    if message.to_uppercase().contains(PLACEHOLDER) {
        return keyed(&format!("replace {PLACEHOLDER} with the true value, which the draft could not know"));
    } else if message.starts_with("unknown field") {
        return format!("unknown key `{first}`; {}", suggest(first, quoted));
    } else if message.starts_with("unknown variant") {
        return format!("unknown value `{first}`; {}", suggest(first, quoted));
    } else if message.starts_with("missing field") {
        return format!("`{first}` is required here; add it");
    }

    let message = TYPES.replace(message, |found: &regex::Captures| match &found[1] {
        "u8" => "expected a whole number from 0 to 255",
        "u16" => "expected a whole number from 0 to 65535",
        "f64" => "expected a number",
        "a sequence" => "expected a list, such as [a, b]",
        other if other.starts_with(['u', 'i']) => "expected a whole number",
        _ => "expected keys and values",
    });
    keyed(&QUOTED_NUMBER.replace(&message, "$0; remove the quotes"))
}

/// The text of a string or a number, since YAML reads `id: 101` as the latter.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scalar(pub String);

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) => Ok(Self(text)),
            Value::Number(number) => Ok(Self(number.to_string())),
            Value::Bool(flag) => Ok(Self(flag.to_string())),
            Value::Null => Err(de::Error::custom(BLANK)),
            _ => Err(de::Error::custom(
                "a single value belongs here; quote text that holds brackets or braces",
            )),
        }
    }
}

/// A list of scalars, or one that is written without brackets.
#[derive(Clone, Debug, Default)]
pub struct Scalars(pub Vec<String>);

impl<'de> Deserialize<'de> for Scalars {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let items = match Value::deserialize(deserializer)? {
            Value::Sequence(items) => items,
            one => vec![one],
        };
        let text = |item| Scalar::deserialize(item).map(|scalar| scalar.0).map_err(de::Error::custom);
        items.into_iter().map(text).collect::<Result<_, _>>().map(Self)
    }
}

/// For `deserialize_with`: reads a choice that is named in lower case, however it is written.
pub fn any_case<'de, D: Deserializer<'de>, T: DeserializeOwned>(deserializer: D) -> Result<T, D::Error> {
    let Scalar(text) = Scalar::deserialize(deserializer)?;
    T::deserialize(Value::String(text.trim().to_lowercase())).map_err(de::Error::custom)
}

/// Walks a document, and fails where the path ends.
#[derive(Clone, Copy)]
struct Seek<'a>(&'a [Step]);

impl<'de> DeserializeSeed<'de> for Seek<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Seek<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("the end of the path")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let [Step::Index(index), rest @ ..] = self.0 else { return Err(de::Error::custom("here")) };
        for _ in 0..*index {
            items.next_element::<IgnoredAny>()?;
        }
        items.next_element_seed(Seek(rest))?;
        IgnoredAny.visit_seq(items).map(drop)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let [Step::Key(key), rest @ ..] = self.0 else { return Err(de::Error::custom("here")) };
        while let Some(matches) = entries.next_key_seed(SeekKey { key, is_last: rest.is_empty() })? {
            if matches {
                entries.next_value_seed(Seek(rest))?;
            } else {
                entries.next_value::<IgnoredAny>()?;
            }
        }
        Ok(())
    }
}

/// Tells whether a key is the one sought. The path's last key fails, since its value may start a line lower.
struct SeekKey<'a> {
    key: &'a str,
    is_last: bool,
}

impl<'de> DeserializeSeed<'de> for SeekKey<'_> {
    type Value = bool;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<bool, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl Visitor<'_> for SeekKey<'_> {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E: de::Error>(self, key: &str) -> Result<bool, E> {
        if key == self.key && self.is_last { Err(E::custom("here")) } else { Ok(key == self.key) }
    }
}
