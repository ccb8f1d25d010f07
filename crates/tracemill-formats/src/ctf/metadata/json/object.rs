//! The properties of a JSON object, by the type that each must have.

use serde_json::{Map, Value};

use crate::ctf::metadata::Ranges;

#[derive(Clone, Copy)]
pub struct Object<'a>(pub &'a Map<String, Value>);

pub fn integer(value: &Value) -> Option<i128> {
    value.as_number()?.as_i128()
}

pub fn ranges(value: &Value) -> Option<Ranges> {
    let range = |pair: &Value| match &pair.as_array()?[..] {
        [low, high] => Some(integer(low)?..=integer(high)?).filter(|range| !range.is_empty()),
        _ => None,
    };
    value.as_array().filter(|ranges| !ranges.is_empty())?.iter().map(range).collect()
}

/// A property that must be there.
pub fn required<T>(key: &str, value: Option<T>) -> Result<T, String> {
    value.ok_or_else(|| format!("{key:?} is missing"))
}

impl<'a> Object<'a> {
    pub fn new(value: &'a Value) -> Result<Self, String> {
        let object = Self(value.as_object().ok_or("expected an object")?);
        match object.object("extensions")?.and_then(|extensions| extensions.0.keys().next()) {
            Some(name) => Err(format!("it needs an extension from {name:?}, which is not known")),
            None => Ok(object),
        }
    }

    /// The property `key` as `convert` takes it. `wanted` says what that would take.
    pub fn get<T>(
        self,
        key: &str,
        wanted: &str,
        convert: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Result<Option<T>, String> {
        let checked = |value| convert(value).ok_or_else(|| format!("{key:?} must be {wanted}"));
        self.0.get(key).map(checked).transpose()
    }

    pub fn object(self, key: &str) -> Result<Option<Self>, String> {
        self.get(key, "an object", |value| value.as_object().map(Self))
    }

    pub fn array(self, key: &str) -> Result<&'a [Value], String> {
        Ok(self.get(key, "an array", Value::as_array)?.map_or(&[], Vec::as_slice))
    }

    pub fn text(self, key: &str) -> Result<Option<&'a str>, String> {
        self.get(key, "a string", Value::as_str)
    }

    pub fn required_text(self, key: &str) -> Result<&'a str, String> {
        required(key, self.text(key)?)
    }

    pub fn unsigned(self, key: &str) -> Result<Option<u64>, String> {
        self.get(key, "a whole number that is not negative", Value::as_u64)
    }

    pub fn positive(self, key: &str) -> Result<u64, String> {
        let positive = |value: &Value| value.as_u64().filter(|&number| number > 0);
        required(key, self.get(key, "a whole number above zero", positive)?)
    }

    pub fn alignment(self, key: &str) -> Result<u64, String> {
        let power =
            |value: &Value| value.as_u64().filter(|&bits| bits.is_power_of_two() && bits < 1 << 32);
        Ok(self.get(key, "a power of two", power)?.unwrap_or(1))
    }

    pub fn ranges(self, key: &str) -> Result<Option<Ranges>, String> {
        self.get(key, "an array of [lower, upper] pairs", ranges)
    }

    /// The meaning in `choices` of the string `key`.
    pub fn choice<T: Copy>(self, key: &str, choices: &[(&str, T)]) -> Result<Option<T>, String> {
        let Some(text) = self.text(key)? else { return Ok(None) };
        let chosen = choices.iter().find(|&&(name, _)| name == text).map(|&(_, meaning)| meaning);
        chosen.map(Some).ok_or_else(|| format!("{key:?} cannot be {text:?}"))
    }
}
