//! Unpacking what a client or a server sends.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use faraday::error::{ErrorKind, Result};
use faraday::service::archive::{pack, unpack};
use faraday::workspace::Tree;
use proptest::prelude::*;
use tar::EntryType::{self, Directory, Fifo, Link, Regular, Symlink};

use crate::support::{assert_contains, read, seeded};

/// A tar with names that `tar::Builder` would refuse. The text is a file's content or a link's target.
pub fn tar(members: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (kind, name, text) in members {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        let content = if *kind == Regular { text.as_bytes() } else { &[] };
        if matches!(kind, Symlink | Link) {
            header.set_link_name_literal(text).unwrap();
        }
        header.set_entry_type(*kind);
        header.set_mode(0o6755);
        header.set_size(content.len() as u64);
        header.set_cksum();
        archive.append(&header, content).unwrap();
    }
    archive.into_inner().unwrap()
}

/// Unpacks into `ROOT/inside`, and checks that nothing else in ROOT was touched.
fn unpacked(root: &Path, archive: &[u8]) -> Result<blake3::Hash> {
    fs::create_dir_all(root.join("inside")).unwrap();
    fs::write(root.join("kept"), "as it was").unwrap();
    let outcome = unpack(archive, &root.join("inside"), 1000, |_| true);
    assert_eq!(root.read_dir().unwrap().count(), 2);
    assert_eq!(read(root.join("kept")), "as it was");
    outcome
}

#[test]
fn a_folder_comes_through_with_its_modes_and_links() {
    let (first, second) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let members = [(Directory, "./", ""), (Regular, "./a/run.sh", "true"), (Symlink, "./b", "a/run.sh")];
    unpacked(first.path(), &tar(&members)).unwrap();

    let (tree, mut packed) = (Tree::open(&first.path().join("inside")).unwrap(), Vec::new());
    pack(&tree, &["a", "a/run.sh", "b"].map(|path| tree.entry(path.as_ref()).unwrap()), &mut packed).unwrap();
    assert_eq!(unpacked(second.path(), &packed).unwrap(), blake3::hash(&packed));
    let link = second.path().join("inside/b");
    assert_eq!((fs::read_link(&link).unwrap(), read(&link)), ("a/run.sh".into(), "true".into()));
    assert_eq!(link.metadata().unwrap().permissions().mode() & 0o7777, 0o755);
}

#[test]
fn what_is_not_a_plain_tree_within_the_limit_is_refused() {
    let root = tempfile::tempdir().unwrap();
    let (absolute, large) = (root.path().join("kept").display().to_string(), "x".repeat(600));
    for (archive, cause) in [
        (tar(&[(Regular, "../kept", "x")]), "not a path within it"),
        (tar(&[(Regular, &absolute, "x")]), "not a path within it"),
        (tar(&[(Link, "hard", "../kept")]), "no file, folder or symbolic link"),
        (tar(&[(Fifo, "pipe", "")]), "no file, folder or symbolic link"),
        (tar(&[(Regular, "a", &large), (Regular, "b", &large)]), "larger than the limit"),
        (tar(&[(Regular, "cut", &large)])[..800].to_vec(), "cannot unpack"),
        (b"prompt,id\n".repeat(100), "cannot unpack"),
        (Vec::new(), "it is empty"),
        (vec![0; 2_000_000], "belongs to no file"),
    ] {
        let error = unpacked(root.path(), &archive).unwrap_err();
        assert_contains(&error.message, cause);
        assert_eq!(error.kind, ErrorKind::Usage);
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_mix_of_links_and_files_writes_outside(members in prop::collection::vec(
        (prop::sample::select(vec![Regular, Directory, Symlink]), "[ab](/[ab]){0,2}(/kept)?", r"(\.\./){0,3}(a|kept|\.)"),
        1..8,
    )) {
        let members: Vec<_> = members.iter().map(|(kind, name, text)| (*kind, &**name, &**text)).collect();
        prop_assert!(unpacked(tempfile::tempdir().unwrap().path(), &tar(&members)).is_ok());
    }
}
