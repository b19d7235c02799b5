//! Bind mode: keeping a sandbox that works on the source itself from what a copy would leave out.

use std::path::{Path, PathBuf};

use super::entry::shown;
use super::exclusions::{Exclusions, IGNORE_FILE, Reason};
use super::scan::Scan;
use crate::config::Settings;
use crate::error::Result;
use crate::util::name_some;

#[derive(Default)]
pub(super) struct Guards {
    pub masked: Vec<PathBuf>,
    pub protected: Vec<PathBuf>,
    pub outside_files: Vec<PathBuf>,
    /// What stays visible that the user may expect to be hidden.
    pub notices: Vec<String>,
}

impl Guards {
    pub fn new(settings: &Settings, scan: &Scan, exclusions: &Exclusions, source: &Path) -> Result<Self> {
        let ignored = scan.of_ignored(source, exclusions)?;
        let mut guards = Self { notices: notices(scan, &ignored), ..Self::default() };
        // A batch's config holds its verifiers.
        let hides_config = settings.config.batch.has_prompts() || settings.config.batch.enabled == Some(true);
        let left_out = scan.left_out.iter().chain(&ignored.left_out).cloned().chain(exclusions.within(source));
        for (path, reason) in left_out.filter(|(path, _)| !source.join(path).is_symlink()) {
            match reason {
                Reason::Config if !hides_config => guards.protected.push(path),
                Reason::Config | Reason::Private | Reason::OutputsRoot | Reason::Credentials => {
                    guards.masked.push(path);
                }
                _ => {}
            }
        }
        // These decide what later runs execute outside the sandbox, and what they see.
        let modules = settings.config.tool_modules.iter().flat_map(|module| {
            let dotted = module.replace('.', "/");
            [module.clone(), format!("{dotted}.py"), dotted].map(|path| settings.env.path(path))
        });
        let trusted = modules.chain([source.join(IGNORE_FILE)]).filter_map(|file| scan.find(source, &file));
        guards.protected.extend(trusted.filter(|path| !path.as_os_str().is_empty()));
        for paths in [&mut guards.masked, &mut guards.protected] {
            paths.sort();
            paths.dedup_by(|inner, outer| inner.starts_with(outer));
        }
        guards.protected.retain(|path| !guards.masked.iter().any(|masked| path.starts_with(masked)));
        Ok(guards)
    }
}

fn notices(scan: &Scan, ignored: &Scan) -> Vec<String> {
    let listed = scan.left_out.iter().filter(|(_, reason)| *reason == Reason::Ignored);
    let mut names: Vec<_> = listed.map(|(path, _)| shown(path)).collect();
    names.sort();
    let visible = (!names.is_empty())
        .then(|| format!("with init_mode: bind, the code can read what {IGNORE_FILE} lists: {}", name_some(&names, 5)));
    let unsearched = (scan.is_cut_short() || ignored.is_cut_short())
        .then(|| "the workspace has too many files to search them all for credentials to hide".into());
    visible.into_iter().chain(unsearched).collect()
}
