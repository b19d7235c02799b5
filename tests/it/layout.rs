//! The rules of docs/architecture.md and of the docs themselves.

use std::path::PathBuf;

use regex::Regex;

use crate::support::{read, repository};

/// From the top down. A module may import those of later rows.
const LAYERS: &[&[&str]] = &[
    &["cli"],
    &["service"],
    &["report"],
    &["run"],
    &["agent"],
    &["tools"],
    &["model", "sandbox", "record"],
    &["workspace", "network"],
    &["config", "conversation", "event", "error", "util"],
];

fn files(folder: &str, extension: &str) -> Vec<PathBuf> {
    let entries = ignore::Walk::new(repository().join(folder)).flatten().map(ignore::DirEntry::into_path);
    entries.filter(|path| path.extension().is_some_and(|found| found == extension)).collect()
}

#[test]
fn imports_never_point_up() {
    let layer = |module: &str| LAYERS.iter().position(|layer| layer.contains(&module));
    let import = Regex::new(r"crate::(?:\{([^}]*)\}|(\w+))").unwrap();
    for file in files("src", "rs") {
        let top = file.strip_prefix(repository().join("src")).unwrap().iter().next().unwrap();
        let Some(own) = layer(top.to_str().unwrap().trim_end_matches(".rs")) else { continue };
        for found in import.captures_iter(&read(&file)) {
            for module in found.extract::<1>().1[0].split(',').map(str::trim) {
                assert!(layer(module).is_none_or(|theirs| theirs >= own), "{} imports {module}", file.display());
            }
        }
    }
}

#[test]
fn every_link_between_pages_leads_somewhere() {
    let link = Regex::new(r"\]\(([\w./-]+)(?:#([\w-]+))?\)").unwrap();
    for page in [files("docs", "md"), vec![repository().join("README.md")]].concat() {
        for found in link.captures_iter(&read(&page)) {
            let target = page.parent().unwrap().join(&found[1]);
            assert!(target.exists(), "{} links to {}", page.display(), &found[1]);
            if let Some(anchor) = found.get(2) {
                let is_it = |heading: &str| {
                    let words = heading.trim_start_matches('#').trim().to_lowercase();
                    words.replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "").replace(' ', "-")
                        == anchor.as_str()
                };
                assert!(
                    read(&target).lines().any(|line| line.starts_with('#') && is_it(line)),
                    "{}: {}",
                    page.display(),
                    &found[0]
                );
            }
        }
    }
}
