//! Judging an answer with the user's command.

use crate::error::Result;
use crate::record::{Verdict, Verifier};
use crate::sandbox::Sandbox;
use crate::util::head_and_tail;

pub async fn verify(sandbox: &Sandbox, verifier: &Verifier, answer: &str) -> Result<Verdict> {
    let (exit_code, output) = sandbox.verify(&verifier.command, answer, verifier.files.as_deref()).await?;
    let last_line = output.trim_end().lines().next_back().unwrap_or_default();
    let score = last_line.trim().parse().ok().filter(|score: &f64| score.is_finite());
    Ok(Verdict { passed: exit_code == 0, score, output: head_and_tail(&output, 4_000).into() })
}
