//! On the host, code names places by their real paths. This leads those of the run to the replay's copy.

use std::path::{Path, PathBuf};

use regex::{Captures, Regex, escape};

use crate::config::Settings;
use crate::conversation::ToolCall;
use crate::error::{Context, Result};
use crate::workspace::{Kind, Manifest, Tree};

/// Any run's copy, below `copy_root`.
pub const A_COPY: &str = r"/snapshot_\d+_[0-9a-f]+/workspace_\d+_[0-9a-f]+";

pub struct Redirect {
    source: PathBuf,
    copy: PathBuf,
    spellings: Regex,
}

impl Redirect {
    pub fn new(source: &Path, copy: PathBuf, Settings { config, env, .. }: &Settings) -> Result<Self> {
        let literal = |path: &Path| escape(&path.to_string_lossy());
        let below_home = env.home().and_then(|home| source.strip_prefix(home.canonicalize().ok()?).ok());
        // The copies come first, since they are usually inside the source.
        let mut places = vec![literal(&config.runtime.workspace.copy_root) + A_COPY, literal(source)];
        places.extend(below_home.map(|rest| format!(r"(?:~|\$HOME|\$\{{HOME\}})/{}", literal(rest))));
        let pattern = format!(r"(?<before>^|[^\w./-]|//)(?:{})(?<after>$|[^\w.-])", places.join("|"));
        let spellings = Regex::new(&pattern).context("cannot look for the source's path")?;
        Ok(Self { source: source.into(), copy, spellings })
    }

    pub fn code_of(&self, call: &ToolCall) -> ToolCall {
        let to_copy = |found: &Captures| format!("{}{}{}", &found["before"], self.copy.display(), &found["after"]);
        let mut arguments = call.parse_arguments().unwrap_or_default();
        for argument in arguments.values_mut() {
            *argument = self.spellings.replace_all(argument.as_str().unwrap_or_default(), to_copy).into();
        }
        ToolCall { arguments: serde_json::Value::Object(arguments).to_string(), ..call.clone() }
    }

    /// A link with a full path still leads to the source when it has been copied.
    pub fn links_of(&self, copied: &Manifest) -> Result<()> {
        let tree = Tree::open(&self.copy)?;
        let links = copied.items().iter().filter(|item| matches!(item.kind, Kind::Link { .. }));
        for link in links.filter_map(|item| tree.entry(&item.path)) {
            let Kind::Link { target } = &link.kind else { continue };
            let Ok(inside) = target.strip_prefix(&self.source) else { continue };
            let up: PathBuf = link.path.iter().skip(1).map(|_| "..").collect();
            let relative = Kind::Link { target: Path::new(".").join(up).join(inside) };
            let replaced = tree.create(&link.path, &relative);
            replaced.with_context(|| format!("cannot lead the link {} to the copy", link.path.display()))?;
        }
        Ok(())
    }
}
