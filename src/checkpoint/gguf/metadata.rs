//! A GGUF file's keys and values.

use std::{collections::HashMap, fmt};

use anyhow::{Context, Result, bail, ensure};

use super::reader::Reader;

const STRING: u32 = 8;
const ARRAY: u32 = 9;

/// Each getter gives `None` for an absent key, and an error for a value of another type. Writers disagree on
/// widths, so an integer can have any, and can stand for a float.
#[derive(Debug)]
pub struct Metadata(HashMap<String, Value>);

impl Metadata {
    pub(super) fn read(reader: &mut Reader, count: usize) -> Result<Self> {
        let mut values = HashMap::new();
        for _ in 0..count {
            let key = reader.string()?;
            let value = Value::read(reader).with_context(|| format!("at key {key:?}"))?;
            ensure!(!values.contains_key(&key), "the header is corrupt: it repeats key {key:?}");
            values.insert(key, value);
        }
        Ok(Self(values))
    }

    pub fn integer(&self, key: &str) -> Result<Option<u64>> {
        self.get(key, "an integer of zero or more", |value| value.scalar()?.integer())
    }

    pub fn float(&self, key: &str) -> Result<Option<f64>> {
        self.get(key, "a number", |value| value.scalar()?.float())
    }

    pub fn boolean(&self, key: &str) -> Result<Option<bool>> {
        self.get(key, "true or false", |value| value.scalar()?.boolean())
    }

    pub fn string(&self, key: &str) -> Result<Option<&str>> {
        self.get(key, "a string", |value| if let Value::String(text) = value { Some(text.as_str()) } else { None })
    }

    pub fn strings(&self, key: &str) -> Result<Option<&[String]>> {
        self.get(key, "an array of strings", |value| if let Value::Strings(all) = value { Some(&**all) } else { None })
    }

    pub fn integers(&self, key: &str) -> Result<Option<Vec<i64>>> {
        self.get(key, "an array of integers", |value| value.scalars()?.map(Scalar::integer).collect())
    }

    pub fn floats(&self, key: &str) -> Result<Option<Vec<f32>>> {
        self.get(key, "an array of numbers", |value| value.scalars()?.map(|item| Some(item.float()? as f32)).collect())
    }

    fn get<'a, T>(&'a self, key: &str, wanted: &str, convert: impl Fn(&'a Value) -> Option<T>) -> Result<Option<T>> {
        let converted = |value| convert(value).with_context(|| format!("GGUF key {key} is {value}, not {wanted}"));
        self.0.get(key).map(converted).transpose()
    }
}

#[derive(Debug)]
enum Value {
    Scalar(Scalar),
    String(String),
    /// Kept as stored.
    Scalars(ScalarType, Vec<u8>),
    Strings(Vec<String>),
}

impl Value {
    fn read(reader: &mut Reader) -> Result<Self> {
        Ok(match reader.u32()? {
            STRING => Self::String(reader.string()?),
            ARRAY => match reader.u32()? {
                STRING => Self::Strings((0..reader.count(8)?).map(|_| reader.string()).collect::<Result<_>>()?),
                ARRAY => bail!("arrays of arrays are not supported"),
                id => {
                    let kind = ScalarType::with_id(id)?;
                    Self::Scalars(kind, reader.items(kind.width())?)
                }
            },
            id => {
                let kind = ScalarType::with_id(id)?;
                let bytes = &mut [0; 8][..kind.width()];
                reader.fill(bytes)?;
                Self::Scalar(kind.decode(bytes))
            }
        })
    }

    fn scalar(&self) -> Option<Scalar> {
        if let Self::Scalar(scalar) = self { Some(*scalar) } else { None }
    }

    fn scalars(&self) -> Option<impl Iterator<Item = Scalar>> {
        let Self::Scalars(kind, bytes) = self else { return None };
        Some(bytes.chunks_exact(kind.width()).map(|bytes| kind.decode(bytes)))
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Scalar(Scalar::Integer(value)) => write!(f, "{value}"),
            Self::Scalar(Scalar::Float(value)) => write!(f, "{value:?}"),
            Self::Scalar(Scalar::Boolean(value)) => write!(f, "{value}"),
            Self::String(_) => f.write_str("a string"),
            Self::Scalars(ScalarType::Unsigned(_) | ScalarType::Signed(_), _) => f.write_str("an array of integers"),
            Self::Scalars(ScalarType::F32 | ScalarType::F64, _) => f.write_str("an array of floats"),
            Self::Scalars(ScalarType::Boolean, _) => f.write_str("an array of booleans"),
            Self::Strings(_) => f.write_str("an array of strings"),
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum Scalar {
    Integer(i128),
    Float(f64),
    Boolean(bool),
}

impl Scalar {
    fn integer<T: TryFrom<i128>>(self) -> Option<T> {
        if let Self::Integer(value) = self { value.try_into().ok() } else { None }
    }

    fn float(self) -> Option<f64> {
        match self {
            Self::Integer(value) => Some(value as f64),
            Self::Float(value) => Some(value),
            Self::Boolean(_) => None,
        }
    }

    fn boolean(self) -> Option<bool> {
        if let Self::Boolean(value) = self { Some(value) } else { None }
    }
}

/// An integer type holds its width in bytes.
#[derive(Clone, Copy, Debug)]
enum ScalarType {
    Unsigned(usize),
    Signed(usize),
    F32,
    F64,
    Boolean,
}

impl ScalarType {
    fn with_id(id: u32) -> Result<Self> {
        Ok(match id {
            0 => Self::Unsigned(1),
            1 => Self::Signed(1),
            2 => Self::Unsigned(2),
            3 => Self::Signed(2),
            4 => Self::Unsigned(4),
            5 => Self::Signed(4),
            6 => Self::F32,
            7 => Self::Boolean,
            10 => Self::Unsigned(8),
            11 => Self::Signed(8),
            12 => Self::F64,
            _ => bail!("the header is corrupt: there is no value type {id}"),
        })
    }

    fn width(self) -> usize {
        match self {
            Self::Unsigned(width) | Self::Signed(width) => width,
            Self::F32 => 4,
            Self::F64 => 8,
            Self::Boolean => 1,
        }
    }

    fn decode(self, little_endian: &[u8]) -> Scalar {
        let bits = little_endian.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
        let spare = 64 - 8 * self.width();
        match self {
            Self::Unsigned(_) => Scalar::Integer(bits.into()),
            Self::Signed(_) => Scalar::Integer(((bits << spare).cast_signed() >> spare).into()),
            Self::F32 => Scalar::Float(f32::from_bits(bits as u32).into()),
            Self::F64 => Scalar::Float(f64::from_bits(bits)),
            Self::Boolean => Scalar::Boolean(bits != 0),
        }
    }
}
