//! The Python that runs inside a sandbox (`guest/`), and the commands that start it.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use crate::config::Settings;
use crate::error::{Error, Result};

macro_rules! modules {
    ($($name:literal),+) => { [$(($name, include_str!(concat!("guest/", $name, ".py")))),+] };
}

const BOOT: &str = include_str!("guest/boot.py");

/// Set in every run, so that a replay gives the same bytes and nothing waits for a person.
const PINNED: &[(&str, &str)] = &[
    ("PYTHONHASHSEED", "0"),
    ("SOURCE_DATE_EPOCH", "946684800"),
    ("PYTHONUNBUFFERED", "1"),
    ("PYTHONDONTWRITEBYTECODE", "1"),
    ("PYTHONUTF8", "1"),
    ("PYTHONIOENCODING", "utf-8:backslashreplace"),
    ("MPLBACKEND", "Agg"),
    ("COLUMNS", "160"),
    ("PAGER", "cat"),
    ("PIP_DISABLE_PIP_VERSION_CHECK", "1"),
    ("PIP_ROOT_USER_ACTION", "ignore"),
];

/// What every connection starts with: a length on a line, and a program that `boot.py` runs.
pub(super) fn source() -> &'static [u8] {
    static SOURCE: LazyLock<String> = LazyLock::new(|| {
        #[rustfmt::skip]
        let modules = BTreeMap::from(modules![
            "capture", "cell", "channel", "dates", "figures", "files", "folders", "hooks", "kernel", "loader", "loop",
            "magics", "modules", "notices", "place", "processes", "queue", "reconnection", "runner", "supervisor",
            "tunnel", "workers", "writers"
        ]);
        let start = "from faraday_guest.supervisor import main\nmain(incoming, descriptor, listener)";
        let program = format!("{}install({})\n{start}\n", modules["loader"], serde_json::json!(modules));
        format!("{}\n{program}", program.len())
    });
    SOURCE.as_bytes()
}

/// Starts a guest that talks on its stdin and stdout, and ends with them.
pub fn command() -> Vec<String> {
    ["python3", "-c", BOOT].map(String::from).into()
}

/// Starts a guest that waits for relays on an abstract Unix socket. It ends if none comes within `first_contact`, or
/// later when it has heard nothing for `grace`.
pub fn listener(address: &str, first_contact: Duration, grace: Duration) -> Vec<String> {
    let seconds = [first_contact, grace].map(|duration| duration.as_secs_f64().to_string());
    command().into_iter().chain([address.into()]).chain(seconds).collect()
}

/// Connects its stdin and stdout to a [`listener`]. `gate` is Python that runs first, and may exit to forbid that.
pub fn relay(address: &str, gate: &str) -> Vec<String> {
    ["python3", "-c", &format!("{gate}\n{}", include_str!("guest/relay.py")), address].map(String::from).into()
}

/// The variables that the guest must be started with, since Python or the linker reads them only then.
/// The others are sent over the channel, so that no engine stores a secret.
pub fn startup_env(settings: &Settings) -> Result<Vec<(String, String)>> {
    let pinned = PINNED.iter().map(|&(name, value)| (name.to_owned(), value.to_owned()));
    let is_early = |name: &str| ["PYTHON", "LD_", "DYLD_"].iter().any(|prefix| name.starts_with(prefix));
    let early = configured_env(settings)?.into_iter().filter(|(name, _)| is_early(name));
    Ok(pinned.chain(early).collect::<BTreeMap<_, _>>().into_iter().collect())
}

pub(super) fn configured_env(settings: &Settings) -> Result<Vec<(String, String)>> {
    let expand = |(name, value): (&String, &crate::config::Text)| {
        if name.is_empty() || name.contains(['=', '\0']) || value.contains('\0') {
            return Err(Error::usage(format!("execution.env: {name:?} cannot be an environment variable")));
        }
        Ok((name.clone(), settings.env.expand(value)?))
    };
    settings.config.execution.env.iter().map(expand).collect()
}
