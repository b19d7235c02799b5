//! Follow-up turns: from the history, and from a trajectory or a run folder.

mod history;
mod import;

use crate::support::Project;
use crate::support::model::{FakeModel, Received, Turn};

/// Asks once, of a model that only answers, and returns what that model was sent.
#[track_caller]
fn sent_for(project: Project, arguments: &[&str]) -> Received {
    let model = FakeModel::playing([Turn::say("noted")]);
    project.model(&model).run(arguments).exits(0);
    model.last_request()
}

/// A model that answers each question with its own last word.
fn echo() -> FakeModel {
    FakeModel::answering(|request| {
        let question = request.user_texts().pop().unwrap();
        Turn::say(format!("re {}", question.split_whitespace().last().unwrap()))
    })
}
