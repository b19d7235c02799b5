//! YAML into types, with errors that give the line and the nearest valid key.

use serde::de::{self, DeserializeOwned, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_path_to_error::Segment;
use serde_yaml::Value;

use crate::error::{Error, Result, nearest};

/// Keys that people bring from the original Faraday or from elsewhere, and ours for the same thing.
const OUR_KEYS: &[(&str, &str)] = &[
    ("docker_memory", "execution.limits.memory"),
    ("docker_cpus", "execution.limits.cpus"),
    ("docker_pids_limit", "execution.limits.pids"),
    ("python_exec_timeout_sec", "execution.limits.timeout"),
    ("bash_exec_timeout_sec", "execution.limits.timeout"),
    ("docker_network", "execution.network"),
    ("max_steps", "budget.steps"),
    ("max_total_steps", "budget.steps"),
    ("model", "llm.model"),
    ("api_key", "llm.api_key_env, with the key itself in that variable or in ./.env"),
    ("mount_path", "execution.workspace.mount_path"),
    ("output_root", "outputs.root"),
    ("bucket_name", "outputs.root, with an s3://, gs:// or az:// address"),
    ("dockerfile", "execution.image, with the image that it builds, or execution.packages"),
    ("trajectory_path", "the flag --trajectory-path"),
    ("trajectory_dir", "outputs.root"),
    ("sandbox_ready_timeout_sec", "execution.kubernetes.start_timeout"),
    ("auto_install_missing_modules", "execution.packages"),
];

/// The original's keys for what Faraday does not do, or does unasked.
const NEEDLESS_KEYS: &[&str] = &[
    "allow_backend_fallback",
    "allow_host_runtime",
    "auto_install_missing_modules_timeout_sec",
    "cloud_storage_root",
    "docker_for_local",
    "docker_shm_size",
    "enable_cloud_bucket_mount",
    "fallback_order",
    "heartbeat_interval_sec",
    "max_reinitialize_attempts",
    "modal",
    "modal_cloud_storage_mode",
    "policy",
    "reinitialize_on_transient_failure",
    "stderr_max_bytes",
    "stdout_max_bytes",
    "transient_retry_attempts",
];

/// How to write each kind of value, by serde's words for it.
const NOTATIONS: &[(&[&str], &str)] = &[
    (&["a boolean"], "write true or false, with no quotes"),
    (&["u32", "u64"], "write a whole number in digits alone, like 20 or 1000000"),
    (&["f64"], "write a number alone, like 2.5"),
    (&["a sequence"], "write a list, like [one, two]"),
    (&["struct Llm"], "write it like {provider: openai, model: gpt-5}"),
    (&["struct Mount"], "write it like {source: /data, target: /data}"),
    (&["a string"], "put the text in quotes"),
];

/// Reads `text`, which errors call `origin`. `prepare` may edit the document before it is typed.
pub fn parse_yaml<T: DeserializeOwned>(text: &str, origin: &str, prepare: impl FnOnce(&mut Value)) -> Result<T> {
    let malformed = |error: serde_yaml::Error| {
        let remedy = match error.to_string().contains("duplicate entry") {
            true => "write that key once, with the entries of both under it",
            false => "indent with spaces, and put quotes around text that holds `: ` or starts with a symbol",
        };
        Error::usage(format!("{origin} is not valid YAML: {error}")).hint(remedy)
    };
    let mut document: Value = serde_yaml::from_str(text).map_err(malformed)?;
    document.apply_merge().map_err(malformed)?;
    drop_blanks(&mut document);
    prepare(&mut document);
    serde_path_to_error::deserialize(document).map_err(|error| {
        let path: Vec<_> = error.path().iter().collect();
        let line = line_of(text, &path).map(|line| format!(", line {line}")).unwrap_or_default();
        let setting = if path.is_empty() { String::new() } else { format!(" {}:", error.path()) };
        let (problem, hint) = explain(&error.inner().to_string());
        Error { hint, ..Error::usage(format!("{origin}{line}:{setting} {problem}")) }
    })
}

/// A key with nothing after it is as good as absent.
fn drop_blanks(value: &mut Value) {
    match value {
        Value::Mapping(mapping) => mapping.retain(|key, value| {
            // In a pod patch, null means "remove this".
            if key != "pod" {
                drop_blanks(value);
            }
            !value.is_null()
        }),
        Value::Sequence(items) => items.iter_mut().for_each(drop_blanks),
        _ => {}
    }
}

fn explain(message: &str) -> (String, Option<String>) {
    // serde lists the key and then the valid ones, each in backticks.
    let mut quoted = message.split('`').skip(1).step_by(2);
    let Some(key) = quoted.next().filter(|_| message.starts_with("unknown field")) else {
        let notation = NOTATIONS.iter().find(|(kinds, _)| kinds.iter().any(|kind| message.ends_with(kind)));
        let problem = match message.rsplit_once("expected struct ") {
            Some((found, _)) => format!("{found}expected keys with values"),
            None => message.into(),
        };
        return (problem, notation.map(|(_, hint)| (*hint).into()));
    };
    let valid: Vec<_> = quoted.collect();
    let ours = OUR_KEYS.iter().find(|(theirs, _)| *theirs == key);
    let hint = match (ours, nearest(key, valid.iter().copied())) {
        (Some((_, ours)), _) => format!("use {ours}"),
        // Under `llm`, `modal` is a slip of the finger.
        _ if NEEDLESS_KEYS.contains(&key) && !valid.contains(&"model") => {
            "remove it: only the original Faraday has that setting".into()
        }
        (None, Some(guess)) => format!("did you mean `{guess}`?"),
        (None, None) => format!("the keys here are {}", valid.join(", ")),
    };
    (format!("unknown key `{key}`"), Some(hint))
}

/// The parser gives positions only with errors, so this reads the text again and fails on purpose at `path`.
fn line_of(text: &str, path: &[&Segment]) -> Option<usize> {
    let error = FailAt(path).deserialize(serde_yaml::Deserializer::from_str(text)).err()?;
    error.location().map(|location| location.line())
}

struct FailAt<'a>(&'a [&'a Segment]);

impl<'de> DeserializeSeed<'de> for FailAt<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for FailAt<'_> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a mapping or a list")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        if let [Segment::Map { key: wanted }, rest @ ..] = self.0 {
            while let Some(found) = map.next_key_seed(Key { wanted, is_last: rest.is_empty() })? {
                if found {
                    return map.next_value_seed(FailAt(rest));
                }
                map.next_value::<IgnoredAny>()?;
            }
        }
        Err(de::Error::custom("here"))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        if let [Segment::Seq { index }, rest @ ..] = self.0 {
            (0..*index).try_for_each(|_| items.next_element::<IgnoredAny>().map(drop))?;
            items.next_element_seed(FailAt(rest))?;
        }
        Err(de::Error::custom("here"))
    }
}

/// Tells whether a key is the wanted one, and fails on it if the path ends there.
struct Key<'a> {
    wanted: &'a str,
    is_last: bool,
}

impl<'de> DeserializeSeed<'de> for Key<'_> {
    type Value = bool;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<bool, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl Visitor<'_> for Key<'_> {
    type Value = bool;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E: de::Error>(self, key: &str) -> Result<bool, E> {
        if key == self.wanted && self.is_last { Err(E::custom("here")) } else { Ok(key == self.wanted) }
    }
}
