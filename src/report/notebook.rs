//! A run as a Jupyter notebook that can be read as it is, and run again.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::markdown::defused;
use super::outputs::picture_type;
use super::wording::{model_label, one_line, universal_time};
use super::{Call, Story, Turn};
use crate::sandbox::{Language, was_cut_short};
use crate::workspace::Entry;

const SETUP: &str = include_str!("notebook_setup.py");
const SAVE_FIGURES: &str = include_str!("notebook_figures.py");

/// The notebook, in nbformat 4.5.
pub fn notebook(story: &Story) -> Value {
    let Story { metadata, earlier, turn, result, .. } = story;
    let files = story.outputs.list();
    let mut cells = Cells::default();
    cells.prose(&format!("# {}", one_line(metadata.name.as_ref().unwrap_or(&turn.question), 120)));
    cells.prose(&provenance(story));
    for source in [SETUP, &figure_saving()] {
        cells.code(source, json!({"jupyter": {"source_hidden": true}}), Vec::new());
    }
    // Later code relies on their variables and files. They may come from elsewhere, so they are allowed to fail.
    for (index, turn) in earlier.iter().enumerate() {
        cells.turn(&format!("Earlier question {}", index + 1), turn, true, |_, _| None);
    }

    let (authors, mut embed) = (story.authors(), story.outputs.embedder());
    let mut unshown: HashMap<_, _> = files.iter().filter_map(|file| Some((file.path.to_str()?, file))).collect();
    cells.turn("Question", turn, false, |path, step| {
        authors.get(path).filter(|author| **author == step)?;
        figure(unshown.remove(path)?, &mut embed)
    });
    if let Some(reason) = result.as_ref().and_then(|result| result.error.as_ref()) {
        cells.prose(&format!("**The run did not finish:** {reason}"));
    }
    if !files.is_empty() {
        let names: Vec<_> = files.iter().map(|file| file.path.to_string_lossy()).collect();
        cells.prose(&format!("## Files\n\n{}", fenced(&names.join("\n"))));
    }
    json!({
        "nbformat": 4,
        "nbformat_minor": 5,
        "metadata": {
            "kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"},
            "language_info": {"name": "python"},
            "faraday": {"query_id": metadata.query_id, "chat_id": metadata.chat_id, "image_id": metadata.image_id},
        },
        "cells": cells.list,
    })
}

#[derive(Default)]
struct Cells {
    list: Vec<Value>,
    executed: usize,
    /// Later code may rely on the part of a skipped call that did run.
    has_skipped: bool,
}

impl Cells {
    fn turn(
        &mut self,
        heading: &str,
        turn: &Turn,
        may_fail: bool,
        mut figure: impl FnMut(&str, usize) -> Option<Value>,
    ) {
        self.prose(&format!("## {heading}\n\n{}", turn.question));
        for step in &turn.steps {
            let asides =
                step.notes.iter().chain(&step.thoughts).map(|text| format!("> {}", text.replace('\n', "\n> ")));
            asides.chain(step.remarks.iter().cloned()).for_each(|text| self.prose(&text));
            for call in &step.calls {
                self.call(call, may_fail, call.files.iter().filter_map(|path| figure(path, step.number)));
            }
        }
        if let Some(answer) = &turn.answer {
            self.prose(&format!("## Answer\n\n{answer}"));
        }
    }

    fn call(&mut self, call: &Call, may_fail: bool, figures: impl Iterator<Item = Value>) {
        let Call { name, input, output, .. } = call;
        let source = match call.language {
            Some(Language::Python) => input.clone(),
            Some(Language::Bash) => format!("%%bash\n{input}"),
            None => {
                let result = output.as_deref().map(fenced).unwrap_or_default();
                return self.prose(&format!("**{}**\n\n{}\n\n{result}", one_line(name, 80), fenced(input)));
            }
        };
        // What ran out of time or memory would hang or kill the kernel.
        let is_skipped = call.was_interrupted || output.as_deref().is_none_or(was_cut_short);
        // `sys.exit(0)` is an error only in Jupyter.
        let exits = ["exit(", "quit(", "SystemExit"].iter().any(|exit| input.contains(exit));
        let tags: &[&str] = if is_skipped || input.trim().is_empty() {
            &["skip-execution"]
        } else if may_fail || call.failed || exits || self.has_skipped {
            &["raises-exception"]
        } else {
            &[]
        };
        self.has_skipped |= is_skipped;
        let stream = if call.failed { "stderr" } else { "stdout" };
        let printed = output.iter().map(|text| json!({"output_type": "stream", "name": stream, "text": lines(text)}));
        self.code(&source, json!({"tags": tags}), printed.chain(figures).collect());
    }

    fn prose(&mut self, markdown: &str) {
        let (id, source) = (self.next_id(), defused(markdown));
        self.list.push(json!({"cell_type": "markdown", "id": id, "metadata": {}, "source": lines(&source)}));
    }

    fn code(&mut self, source: &str, metadata: Value, outputs: Vec<Value>) {
        self.executed += 1;
        self.list.push(json!({
            "cell_type": "code",
            "id": self.next_id(),
            "metadata": metadata,
            "source": lines(source.trim_end_matches('\n')),
            "execution_count": self.executed,
            "outputs": outputs,
        }));
    }

    fn next_id(&self) -> String {
        format!("cell-{}", self.list.len() + 1)
    }
}

/// Later code may read a figure's file, so the sandbox's own modules name and write it.
fn figure_saving() -> String {
    let sources = json!({
        "hooks": include_str!("../sandbox/guest/hooks.py"),
        "figures": include_str!("../sandbox/guest/figures.py"),
        "dates": include_str!("../sandbox/guest/dates.py"),
    });
    format!("{SAVE_FIGURES}\n\n_save_figures({sources:#})")
}

fn provenance(Story { metadata, state, .. }: &Story) -> String {
    let image = metadata.image.as_ref().map(|image| format!(" in the image `{image}`")).unwrap_or_default();
    let (id, model, time) = (&metadata.query_id, model_label(&metadata.model), universal_time(metadata.started_at));
    format!("Faraday run `{id}` ({}), by `{model}`{image}, {time}.", state.as_str())
}

fn figure(file: &Entry, embed: &mut impl FnMut(&Entry) -> Option<String>) -> Option<Value> {
    let (media_type, name) = (picture_type(&file.path)?, file.path.to_string_lossy());
    let base64 = embed(file)?;
    let data = match media_type {
        "image/png" | "image/jpeg" => json!({media_type: base64, "text/plain": name}),
        // Some readers would put an SVG's markup, scripts and all, into their own page.
        _ => json!({"text/html": format!("<img src=\"data:{media_type};base64,{base64}\">"), "text/plain": name}),
    };
    Some(json!({"output_type": "display_data", "metadata": {}, "data": data}))
}

fn fenced(text: &str) -> String {
    let longest_run = text.split(|character| character != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("{fence}text\n{text}\n{fence}")
}

/// As Jupyter stores text, which keeps diffs of the file readable.
fn lines(text: &str) -> Vec<&str> {
    text.split_inclusive('\n').collect()
}
