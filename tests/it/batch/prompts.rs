use faraday::error::Result;
use faraday::run::batch::Plan;
use proptest::prelude::*;
use serde_json::json;

use crate::support::{Project, assert_contains, seeded};

/// The id and the prompt of each item in a file.
fn read_prompts(name: &str, content: impl AsRef<[u8]>) -> Result<Vec<(String, String)>> {
    let project = Project::new().config(json!({"batch": {"prompts_file": name}}));
    project.write(name, content);
    Ok(Plan::new(&project.settings())?.items.into_iter().map(|item| (item.id.unwrap().0, item.prompt)).collect())
}

#[test]
fn every_format_gives_the_same_prompts_however_it_was_saved() {
    let files = [
        ("p.txt", "\u{feff}# notes\r\n\r\n  Weigh a, b  \r\nSay \"µ\"\r\n"),
        ("p.json", r#"["Weigh a, b", {"prompt": "Say \"µ\"", "topic": "units"}]"#),
        ("p.json", r#"{"prompts": [{"id": 1, "Prompt": "Weigh a, b", "verify": null}, {"query": "Say \"µ\""}]}"#),
        ("p.jsonl", "\"Weigh a, b\"\r\n\r\n{\"id\": \"2\", \"prompt\": \"Say \\\"µ\\\"\"}"),
        ("p.yml", "prompts:\n  - Weigh a, b\n  - prompt: Say \"µ\"\n"),
        ("P.CSV", "\u{feff}ID,Prompt,notes\r\n1,\"Weigh a, b\",x\r\n,,\r\n2,\"Say \"\"µ\"\"\"\r\n"),
        ("p.csv", "sep=;\nMy questions;;\n;;\n id ; prompt ;\n1;Weigh a, b;\n\n2;Say \"µ\";\n"),
        ("p.csv", "prompt\rWeigh a, b\r\"Say \"\"µ\"\"\"\r"),
        ("p.csv", "id, prompt\n1, \"Weigh a, b\"\n2, Say \"µ\"\n"),
        ("p.csv", "Prompts;\nid;Question\n1;Weigh a, b\n2;Say \"µ\"\n"),
        ("p.csv", "Prompts\nWeigh a, b\nSay \"µ\"\n"),
        ("p.tsv", "question\tid\nWeigh a, b\t1\nSay \"µ\"\t2\n"),
    ];
    let expected = [("1".into(), "Weigh a, b".into()), ("2".into(), "Say \"µ\"".into())];
    for (name, content) in files {
        assert_eq!(read_prompts(name, content).unwrap(), expected, "{content}");
    }
    let utf16: Vec<_> = "\u{feff}prompt\r\nWeigh a, b\r\nSay \"µ\"".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(read_prompts("p.tsv", utf16).unwrap(), expected);
}

#[test]
fn a_bad_row_is_named() {
    let files = [
        ("p.csv", "id,prompt\na,fine\n\nb,\n", "p.csv, line 4: the prompt is empty"),
        (
            "p.csv",
            "id,prompt\na,\"two\nlines\"\na,again\n",
            "p.csv, line 4: the id `a` is already that of p.csv, line 2",
        ),
        ("p.csv", "id,prompt\na,Weigh a, b\n", "p.csv, line 2: this row has 3 cells"),
        ("p.csv", "id,prompt\na,\"never closed\nb,next\n", "p.csv, line 2: a cell starts with a quote"),
        ("p.tsv", "id\tprompt\na\t\"Aspirin\" is what?\n", "p.tsv, line 2: a cell starts with a quote"),
        ("p.csv", "id,text\na,b\n", "no `prompt` column"),
        ("p.csv", "prompt,verfy\na,true\n", "did you mean `verify`?"),
        ("p.csv", "prompt,verify\na,true\nb,TRUE\n", "p.csv, line 3: `verify` is `TRUE`, which is no shell command"),
        ("p.csv", "prompt,verify\na,yes\n", "p.csv, line 2: `verify` is `yes`"),
        ("p.json", r#"[{"prompt": "a", "verify": 42}]"#, "p.json, item 1: `verify` is `42`"),
        ("p.csv", "prompt,workspace\na,absent\n", "p.csv, line 2: the workspace absent is not a folder"),
        ("p.csv", "prompt\n", "p.csv holds no prompts"),
        ("p.jsonl", "\"a\"\n{\"prompt\": \n", "p.jsonl, line 2: this is not valid JSON"),
        ("p.json", "[\"a\", 7]", "p.json, item 2"),
        ("p.yaml", "- fine\n- Compare: a and b\n", "p.yaml, item 2"),
        ("p.xlsx", "PK", "cannot be read from a .xlsx file"),
    ];
    for (name, content, message) in files {
        assert_contains(&read_prompts(name, content).unwrap_err().with_remedy(), message);
    }
}

#[test]
fn a_bad_row_stops_the_batch_before_anything_runs() {
    let project = Project::new().script(json!([{"say": "done"}]));
    project.write("p.jsonl", "\"fine\"\n{}");

    assert_contains(&project.run(&["--batch-file", "p.jsonl"]).exits(2).stderr, "p.jsonl, line 2");

    assert!(project.runs().is_empty());
}

#[test]
fn a_batch_past_the_limit_is_refused() {
    let project = Project::new().config(json!({"batch": {"prompts": ["a", "b"], "repeats": 4_000_000_000_u32}}));

    assert_contains(&Plan::new(&project.settings()).unwrap_err().message, "the limit is 100000");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_table_gives_back_what_was_put_in(
        prompts in prop::collection::vec("[a-zµ#\"][a-z ,;|\t\n\"]{0,12}[a-z?\"]", 1..5),
        separator in prop::sample::select(&b",;\t"[..]),
    ) {
        let mut table = csv::WriterBuilder::new().delimiter(separator).from_writer(Vec::new());
        table.write_record(["prompt", "id"]).unwrap();
        let expected: Vec<_> = prompts.into_iter().enumerate().map(|(n, prompt)| (format!("q{n}"), prompt)).collect();
        expected.iter().for_each(|(id, prompt)| table.write_record([prompt, id]).unwrap());

        prop_assert_eq!(read_prompts("p.csv", table.into_inner().unwrap()).unwrap(), expected);
    }

    #[test]
    fn any_text_is_read_or_refused_as_a_usage_error(body in "[a-cé ,;\t\n\r\"#\u{feff}]{0,40}") {
        let outcome = read_prompts("p.csv", format!("id,prompt\n{body}"));

        prop_assert!(outcome.err().is_none_or(|error| error.kind == faraday::error::ErrorKind::Usage));
    }
}
