//! A scan in words: for the model, what is there; for the user, what is not.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;

use super::entry::shown;
use super::exclusions::{Reason, is_generated_name};
use super::scan::{Part, Scan};
use crate::util::{count, name_some};

const MOST_LINES: usize = 40;

/// Every file of a small workspace, or the top of a larger one.
pub(super) fn overview(scan: &Scan, added: &[PathBuf]) -> String {
    let files = || scan.entries.iter().filter(|entry| !entry.is_folder());
    let total = files().count();
    let parts = match total {
        ..=MOST_LINES => files().map(|entry| (&*entry.path, Part { entry, files: 1, bytes: entry.size() })).collect(),
        _ => scan.top_level(),
    };
    let at_least = if scan.is_cut_short() { "At least " } else { "" };
    let mut lines = vec![match total {
        0 => "The workspace has no files.".to_owned(),
        _ => format!("{at_least}{}, {}:", count(total, "file"), ByteSize(scan.bytes())),
    }];
    lines.extend(parts.values().take(MOST_LINES).map(|part| format!("- {part}")));
    if parts.len() > MOST_LINES {
        lines.push(format!("- and {} more", parts.len() - MOST_LINES));
    }
    if !added.is_empty() {
        let names: Vec<_> = added.iter().map(|path| shown(path)).collect();
        lines.push(format!("The user added for this task: {}", name_some(&names, MOST_LINES)));
    }
    lines.join("\n")
}

/// What a user would be surprised to miss in a copy.
pub(super) fn notices(scan: &Scan, source: &Path) -> Vec<String> {
    let mut remarks = BTreeMap::<_, Vec<_>>::new();
    for (path, reason) in &scan.left_out {
        let remark = match reason {
            Reason::Credentials => "as likely credentials (a `!NAME` line in .faradayignore brings one in)",
            Reason::EarlierOutputs => "since each run starts with an empty one (rename it to use its files)",
            Reason::OutputsRoot if holds_other_files(&source.join(path)) => "since it is outputs.root",
            Reason::Unreadable => "since you may not read it",
            Reason::Special => "since sockets, pipes and devices cannot be copied",
            Reason::TooDeep => "since the path is too long",
            _ => continue,
        };
        remarks.entry(remark).or_default().push(crate::util::head_and_tail(&shown(path), 200).replace('\n', " "));
    }
    let left_out = remarks.into_iter().map(|(remark, mut names)| {
        names.sort();
        format!("the workspace copy leaves out {}, {remark}", name_some(&names, 5))
    });
    // Hidden folders are tools' own, and a virtual environment's links are no news.
    let visible = scan.entries.iter().filter(|entry| entry.leads_out() && !is_tooling(&entry.path));
    let links: Vec<_> = visible.map(|entry| shown(&entry.path)).collect();
    let links = (!links.is_empty()).then(|| {
        let names = name_some(&links, 5);
        format!("links that lead out of the workspace will not work in a sandbox: {names} (see execution.mounts)")
    });
    left_out.chain(links).collect()
}

fn holds_other_files(outputs_root: &Path) -> bool {
    let names = outputs_root.read_dir().into_iter().flatten().flatten().take(100).map(|child| child.file_name());
    let is_ours = |name: &str| name.starts_with('.') || name.starts_with("run_") || is_generated_name(name);
    names.into_iter().any(|name| !is_ours(&name.to_string_lossy()))
}

fn is_tooling(path: &Path) -> bool {
    path.iter().any(|name| name.as_encoded_bytes().starts_with(b".") || name == "bin")
}
