//! Single values, read as text however YAML would type them.

use serde::Deserialize;
use serde::de::{self, DeserializeOwned, Deserializer};
use serde_yaml::Value;

use super::messages::BLANK;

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
