//! Judging an answer with the user's command.

use crate::config::Secrets;
use crate::error::{Error, Result};
use crate::record::{Verdict, Verifier};
use crate::sandbox::{Sandbox, was_cut_short};
use crate::util::head_and_tail;

/// The shell's codes for a command that cannot be executed, and for one that is not there.
const NOT_RUN: [i32; 2] = [126, 127];

/// A verifier that does not get to a verdict is an error, which says nothing of the model.
pub async fn verify(sandbox: &Sandbox, verifier: &Verifier, answer: &str, secrets: &Secrets) -> Result<Verdict> {
    let (exit_code, mut output) = sandbox.verify(&verifier.command, answer, verifier.files.as_deref()).await?;
    secrets.scrub(&mut output);
    // The sandbox's own note comes first.
    if NOT_RUN.contains(&exit_code) || exit_code != 0 && output.lines().next().is_some_and(was_cut_short) {
        return Err(Error::failed(format!("the verifier gave no verdict: {}", head_and_tail(output.trim(), 1_000)))
            .hint("if that means a wrong answer, make it exit with 1, as in `timeout 60 ./solution || exit 1`"));
    }
    let last_line = output.trim_end().lines().next_back().unwrap_or_default();
    let score = last_line.trim().parse().ok().filter(|score: &f64| score.is_finite());
    Ok(Verdict { passed: exit_code == 0, score, output: head_and_tail(&output, 4_000).into() })
}
