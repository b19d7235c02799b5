//! The kinds of value that settings take, each read the way people write it.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::path::PathBuf;
use std::str::FromStr;

use bytesize::ByteSize;
use jiff::{SignedDuration, Span, SpanRelativeTo};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{self, Deserializer, MapAccess, Visitor};
use serde::{Deserialize, Serialize};

use crate::error::nearest;

/// Gives a type with `FromStr` and `Display` its place in the config: any scalar is read as its text.
macro_rules! scalar {
    ($name:ident, $schema:expr) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                $crate::config::values::scalar_text(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }

        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn inline_schema() -> bool {
                true
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                $schema
            }
        }
    };
}

/// An enum whose variants are spelled in any letter case. The first spelling is the one we write.
macro_rules! choice {
    ($(#[$doc:meta])* $name:ident { $($(#[$meta:meta])* $variant:ident = $text:literal $(| $other:literal)*),+ $(,)? }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
        pub enum $name { $($(#[$meta])* $variant),+ }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.pad(match self { $(Self::$variant => $text),+ })
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                match text.trim().to_lowercase().replace('_', "-").as_str() {
                    $($text $(| $other)* => Ok(Self::$variant),)+
                    _ => Err($crate::config::values::unknown_choice(text, &[$($text),+])),
                }
            }
        }

        $crate::config::values::scalar!($name, schemars::json_schema!({"type": "string", "enum": [$($text),+]}));
    };
}

pub(crate) use {choice, scalar};

pub(crate) fn unknown_choice(text: &str, choices: &[&str]) -> String {
    let guess = nearest(text, choices.iter().copied()).map(|choice| format!("did you mean `{choice}`? "));
    format!("unknown value `{text}` ({}choose from {})", guess.unwrap_or_default(), choices.join(", "))
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a single value")]
enum Scalar {
    Text(String),
    Whole(i64),
    Fraction(f64),
    Flag(bool),
}

impl Scalar {
    fn into_text(self) -> String {
        match self {
            Self::Text(text) => text,
            Self::Whole(number) => number.to_string(),
            Self::Fraction(number) => number.to_string(),
            Self::Flag(flag) => flag.to_string(),
        }
    }
}

pub(crate) fn scalar_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Scalar::deserialize(deserializer).map(Scalar::into_text)
}

/// Text that may be written without quotes although it looks like a whole number or a flag.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[schemars(inline, extend("type" = ["string", "integer", "boolean"]))]
pub struct Text(pub String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Scalar::deserialize(deserializer)? {
            // By now 3.10 has become 3.1.
            Scalar::Fraction(_) => Err(de::Error::custom("put this number in quotes, so that it stays as written")),
            other => Ok(Self(other.into_text())),
        }
    }
}

impl std::ops::Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

/// Seconds, or a text like `10m` or `2h 30m`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Duration(pub std::time::Duration);

impl Duration {
    /// Above this, a deadline could overflow the clock.
    const LONGEST: SignedDuration = SignedDuration::from_hours(24 * 365);

    pub const fn from_secs(seconds: u64) -> Self {
        Self(std::time::Duration::from_secs(seconds))
    }
}

impl FromStr for Duration {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parsed = match text.trim().parse::<f64>() {
            Ok(seconds) => SignedDuration::try_from_secs_f64(seconds),
            Err(_) => (text.trim().to_lowercase().parse::<Span>())
                .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours())),
        };
        let valid = parsed.ok().filter(|duration| duration.is_positive() && *duration <= Self::LONGEST);
        valid.map(|duration| Self(duration.unsigned_abs())).ok_or_else(|| {
            format!("`{text}` is not a duration above zero and within a year (write seconds, or like 90s, 10m or 2h)")
        })
    }
}

impl Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:#}", SignedDuration::try_from(self.0).map_err(|_| fmt::Error)?)
    }
}

scalar!(Duration, json_schema!({"type": ["string", "number"]}));

/// An amount of memory in bytes, written like `8Gi`, `512M` or Docker's `4g`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Memory(pub u64);

impl FromStr for Memory {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().parse::<ByteSize>() {
            // Below this Python cannot start, and the usual cause is a forgotten unit.
            Ok(size) if size >= ByteSize::mib(16) && size <= ByteSize::pib(1) => Ok(Self(size.0)),
            _ => Err(format!("`{text}` is not a memory size of 16Mi or more (write it like 512Mi or 8Gi)")),
        }
    }
}

impl Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let units = [(bytesize::GIB, "Gi"), (bytesize::MIB, "Mi"), (bytesize::GB, "G"), (bytesize::MB, "M")];
        let (size, unit) = units.into_iter().find(|(size, _)| self.0.is_multiple_of(*size)).unwrap_or((1, ""));
        write!(f, "{}{unit}", self.0 / size)
    }
}

scalar!(Memory, json_schema!({"type": ["string", "integer"]}));

/// Where runs are kept: a folder, or a prefix in an object store.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Location {
    Folder(PathBuf),
    Bucket(url::Url),
}

impl FromStr for Location {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once("://").map(|(scheme, _)| scheme.to_lowercase()).as_deref() {
            None if ["s3:", "gs:", "az:"].iter().any(|scheme| text.to_lowercase().starts_with(scheme)) => {
                Err(format!("`{text}` needs two slashes after the colon, as in s3://BUCKET/PREFIX"))
            }
            None => Ok(Self::Folder(text.into())),
            Some("s3" | "gs" | "az") => text.parse().map(Self::Bucket).map_err(|error| format!("`{text}`: {error}")),
            Some(_) => Err(format!("`{text}` is neither a folder nor an s3://, gs:// or az:// address")),
        }
    }
}

impl Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Folder(path) => path.display().fmt(f),
            Self::Bucket(url) => url.fmt(f),
        }
    }
}

scalar!(Location, json_schema!({"type": "string"}));

/// A section that can also be written as one text. Unlike an untagged enum, it keeps the section's own errors.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(untagged)]
pub enum TextOr<T> {
    Text(String),
    Section(T),
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for TextOr<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either<T>(std::marker::PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Either<T> {
            type Value = TextOr<T>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("text or a mapping")
            }

            fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
                Ok(TextOr::Text(text.into()))
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
                T::deserialize(de::value::MapAccessDeserializer::new(map)).map(TextOr::Section)
            }
        }

        deserializer.deserialize_any(Either(std::marker::PhantomData))
    }
}

impl<T: JsonSchema> JsonSchema for TextOr<T> {
    fn schema_name() -> Cow<'static, str> {
        format!("TextOr{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({"anyOf": [{"type": "string"}, generator.subschema_for::<T>()]})
    }
}
