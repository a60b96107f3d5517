//! Reads a request's JSON so that a refusal names the field, the limit and the value. `null` counts as absent.

use std::{fmt::Display, ops::RangeInclusive};

use serde_json::{Map, Value};

use super::error::{ApiError, ApiResult, excerpt};

/// A value, with its place in the request.
pub(super) struct Field {
    pub path: String,
    pub value: Value,
}

impl Field {
    pub fn refuse(&self, complaint: impl Display) -> ApiError {
        ApiError::invalid(&self.path, complaint)
    }

    pub fn expected(&self, what: impl Display) -> ApiError {
        self.refuse(format!("must be {what}, not {}", excerpt(&self.value.to_string())))
    }

    pub fn boolean(self) -> ApiResult<bool> {
        self.value.as_bool().ok_or_else(|| self.expected("true or false"))
    }

    pub fn string(self) -> ApiResult<String> {
        match self.value {
            Value::String(text) => Ok(text),
            _ => Err(self.expected("a string")),
        }
    }

    pub fn number(self, range: RangeInclusive<f64>) -> ApiResult<f32> {
        let number = self.value.as_f64().filter(|number| range.contains(number));
        let refusal = || self.expected(format!("a number from {} to {}", range.start(), range.end()));
        number.map(|number| number as f32).ok_or_else(refusal)
    }

    /// Takes `5.0` for 5, as some languages write it.
    pub fn integer(self, range: RangeInclusive<usize>) -> ApiResult<usize> {
        let whole = self.value.as_f64().filter(|&number| number >= 0.0 && number.fract() == 0.0);
        let refusal = || self.expected(format!("an integer from {} to {}", range.start(), range.end()));
        whole.map(|number| number as usize).filter(|number| range.contains(number)).ok_or_else(refusal)
    }

    pub fn items(self, most: usize) -> ApiResult<impl Iterator<Item = Field>> {
        let Value::Array(items) = self.value else { return Err(self.expected("an array")) };
        check_count(&self.path, items.len(), most)?;
        Ok(items.into_iter().enumerate().map(move |(i, value)| Field { path: format!("{}[{i}]", self.path), value }))
    }

    pub fn object(self) -> ApiResult<Map<String, Value>> {
        match self.value {
            Value::Object(entries) => Ok(entries),
            _ => Err(self.expected("an object")),
        }
    }

    pub fn fields(self) -> ApiResult<Fields> {
        Ok(Fields { prefix: format!("{}.", self.path), entries: self.object()? })
    }
}

pub(super) fn check_count(path: &str, count: usize, most: usize) -> ApiResult<()> {
    if count > most {
        return Err(ApiError::invalid(path, format!("may have at most {most} entries, not {count}")));
    }
    Ok(())
}

/// What becomes of a field that nothing reads.
pub(super) enum Unread {
    /// It has no bearing on the answer.
    Ignored,
    /// It is not supported, but these values, in compact JSON, ask for nothing.
    Only(&'static [&'static str]),
}

/// The fields of an object that have yet to be read.
pub(super) struct Fields {
    prefix: String,
    entries: Map<String, Value>,
}

impl Fields {
    pub fn of_request(entries: Map<String, Value>) -> Self {
        Self { prefix: String::new(), entries }
    }

    pub fn take(&mut self, name: &str) -> Option<Field> {
        let value = self.entries.swap_remove(name).filter(|value| !value.is_null())?;
        Some(Field { path: format!("{}{name}", self.prefix), value })
    }

    pub fn required(&mut self, name: &str) -> ApiResult<Field> {
        self.take(name).ok_or_else(|| ApiError::invalid(&format!("{}{name}", self.prefix), "is required"))
    }

    pub fn optional<T>(&mut self, name: &str, read: impl FnOnce(Field) -> ApiResult<T>) -> ApiResult<Option<T>> {
        self.take(name).map(read).transpose()
    }

    pub fn flag(&mut self, name: &str, default: bool) -> ApiResult<bool> {
        Ok(self.optional(name, Field::boolean)?.unwrap_or(default))
    }

    /// Refuses whatever is left, unless `allowed` excuses it.
    pub fn finish(self, allowed: &[(&str, Unread)]) -> ApiResult<()> {
        for (name, value) in self.entries.into_iter().filter(|(_, value)| !value.is_null()) {
            let field = Field { path: format!("{}{}", self.prefix, excerpt(&name)), value };
            let refusal = match allowed.iter().find(|(known, _)| *known == name).map(|(_, rule)| rule) {
                Some(Unread::Ignored) => continue,
                Some(Unread::Only(neutral)) if neutral.iter().any(|json| is_same(json, &field.value)) => continue,
                Some(Unread::Only(neutral)) => {
                    let (neutral, given) = (neutral.join(" or "), excerpt(&field.value.to_string()));
                    field.refuse(format!("is not supported: it can only be {neutral}, not {given}"))
                }
                None => field.refuse("is not supported"),
            };
            return Err(refusal.with_code("unsupported_parameter"));
        }
        Ok(())
    }
}

fn is_same(json: &str, value: &Value) -> bool {
    match value.as_f64() {
        Some(number) => json.parse() == Ok(number),
        None => serde_json::from_str::<Value>(json).is_ok_and(|neutral| neutral == *value),
    }
}
