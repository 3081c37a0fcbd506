//! Parts of a document that are read later, by the code that knows their type.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_path_to_error::Segment;
use serde_yaml::Value;

use super::messages::{BLANK, plain_words};
use crate::problem::{KeyPath, Problem, Step};

/// Part of a document whose type is not yet known.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(transparent)]
pub struct Raw(pub(super) Value);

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

    /// Parses this value as a `T`. `at` is the value's path, for error messages.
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

    /// This map, with the entries of `other` added and taking precedence.
    pub fn overlaid(&self, other: &Self) -> Self {
        match (self.0.clone(), other.0.clone()) {
            (Value::Mapping(mut keys), Value::Mapping(others)) => {
                keys.extend(others);
                Self(Value::Mapping(keys))
            }
            _ => other.clone(),
        }
    }

    /// The value of a key of this map, unless that is missing or blank.
    pub fn get(&self, key: &str) -> Option<Self> {
        self.0.get(key).filter(|value| !value.is_null()).cloned().map(Self)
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

    /// Instantiates a template. Its strings pass through `fill`, and `{ from, step }` becomes `from + step *
    /// index`.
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
