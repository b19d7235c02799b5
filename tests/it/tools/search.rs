//! `search_workspace`.

use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::TestRunner;
use serde_json::{Value, json};

use super::{call, calling, pdf, results, without_sandbox};
use crate::support::{Project, assert_contains, seeded};

const SEARCH: &str = "search_workspace";

fn queries(texts: &[impl AsRef<str>]) -> Value {
    texts.iter().map(|text| json!({"query": text.as_ref()})).collect()
}

#[test]
fn passages_are_ranked_and_cite_their_file_and_line() {
    let project = without_sandbox();
    let filler = "Routine entry about buffers and glassware.\n".repeat(200);
    project.write("notes/log.md", format!("{filler}The kinase inhibitor precipitated at pH 7.4.\n{filler}"));
    project.write("other.txt", "A kinase of no interest.");
    project.write("paper.pdf", pdf(&["Introduction", "Solubility of warfarin"]));
    let texts = ["which kinase inhibitors precipitate?", "warfarin", "paper.pdf", "unobtainium"];
    let found = call(project, SEARCH, queries(&texts));
    assert!(found[0].starts_with("## Files\nnotes/log.md:201\n"), "{}", found[0]);
    assert_contains(&found[0], "The kinase inhibitor precipitated at pH 7.4.");
    assert!(found[0].ends_with("other.txt:1\nA kinase of no interest.") && found[0].len() < 1000, "{}", found[0]);
    assert_eq!(found[1], "## Files\npaper.pdf (page 2):1\nSolubility of warfarin");
    assert_contains(&found[2], "paper.pdf (page 1):1");
    assert_eq!(found[3], "## Files\nNo passage matches in 3 files.");
}

#[test]
fn files_give_the_same_line_however_they_were_saved() {
    let project = without_sandbox();
    let utf16 = "\u{feff}one\r\n\r\nCafé IL-6\r\n".encode_utf16().flat_map(u16::to_le_bytes);
    project.write("utf16.txt", utf16.collect::<Vec<_>>());
    project.write("bom.txt", "\u{feff}one\r\n\r\nCafé IL-6\r\n");
    project.write("mac.txt", "one\r\rCafé IL-6\r");
    project.write("latin1.txt", b"one \xb5M\n\ncafe IL-6\n");
    project.write("one-line.txt", format!("one\n\n{} CAFE il-6", "word ".repeat(2000)));
    let found = &call(project, SEARCH, queries(&["cafe IL-6"]))[0];
    for name in ["utf16", "bom", "mac", "latin1", "one-line"] {
        assert_contains(found, &format!("{name}.txt:3\n"));
    }
}

#[test]
fn any_text_is_a_query() {
    let project = without_sandbox();
    project.write("a.txt", "NEAR the title and NOT far");
    let mut runner = TestRunner::new(seeded());
    let strategy = r#"(AND|OR|NOT|NEAR|title|[ "'*^:(){}+,.\x00\x{301}\x{345}é中-]){1,10}x?"#;
    let mut texts: Vec<_> =
        (0..60).map(|_| format!(".{}", strategy.new_tree(&mut runner).unwrap().current())).collect();
    texts.extend(["word ".repeat(5000), "title: \"NOT (far*".into()]);
    let found = call(project, SEARCH, queries(&texts));
    assert_eq!(found.len(), texts.len());
    for (text, result) in texts.iter().zip(&found) {
        assert!(!result.starts_with("ERROR"), "{text:?} gave {result}");
    }
    assert_contains(found.last().unwrap(), "a.txt:1");
}

#[test]
fn what_could_not_be_searched_is_named() {
    let project = without_sandbox();
    project.write("damaged.pdf", "%PDF-1.4 needle");
    project.write("huge.csv", "needle,1\n".repeat(2_000_000));
    project.write("array.npy", b"\x93NUMPY\0needle");
    project.write(".venv/lib/module.py", "needle");
    let found = &call(project, SEARCH, queries(&["needle"]))[0];
    assert_contains(found, "No passage matches in 0 files.\n\nNot searched: damaged.pdf: the PDF is damaged");
    assert_contains(found, "huge.csv: larger than 16.0 MiB");
}

#[test]
fn what_the_sandbox_may_not_read_is_not_found_even_through_a_link() {
    for mode in ["copy", "bind"] {
        let mut script = calling(SEARCH, queries(&["hidden"]));
        script.as_array_mut().unwrap().insert(0, json!({"bash": "ln -sf .env swapped.txt"}));
        let project = Project::new().config(json!({"runtime": {"workspace": {"init_mode": mode}}})).script(script);
        project.write(".env", "WORD=hidden");
        project.write("swapped.txt", "harmless");
        std::fs::write(project.outside("outside.txt"), "hidden").unwrap();
        std::os::unix::fs::symlink(project.outside("outside.txt"), project.path("link.txt")).unwrap();
        assert_contains(&results(&project, &["a question"])[1], "No passage matches");
    }
}

#[test]
fn earlier_turns_are_found_in_their_own_chat_only() {
    let project = without_sandbox().script(json!([{"say": "The melting point is 161 degrees."}]));
    project.run(&["run", "--chat-id", "one", "a question"]).exits(0);
    let project = project.script(calling(SEARCH, queries(&["melting"])));
    let found = &results(&project, &["--chat-id", "one", "another question"])[0];
    assert_contains(found, "## Earlier in this chat\nturn 1 (you):1\nThe melting point is 161 degrees.");
    assert!(!results(&project, &["--chat-id", "two", "another question"])[0].contains("161"));
}
