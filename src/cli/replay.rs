//! `faraday replay`.

use super::output::{self, BAD, BOLD, DIM, GOOD, paint, printable};
use super::signals::cancel_on_signal;
use super::{Exit, Invocation};
use crate::config::Overrides;
use crate::error::{Context, Result};
use crate::record::find::find_run;
use crate::report::wording::one_line;
use crate::run::replay::{Choices, Divergence, Findings, Outcome, replay};
use crate::util::{count, name_some};
use crate::workspace::OUTPUTS;

#[derive(clap::Args)]
pub struct Args {
    /// A run folder, an object store address, a query id, or `last`
    run: String,
    #[command(flatten)]
    choices: Choices,
}

pub async fn run(Args { run, choices }: Args, invocation: &Invocation) -> Result<Exit> {
    let settings = invocation.settings(Overrides::default())?;
    let folder = find_run(&run, &settings).await?;
    let into = tempfile::TempDir::with_prefix("faraday-replay-").context("cannot make a folder for the replay")?;
    let (notices, cancel) = (output::notices(), cancel_on_signal()?);
    let Some(findings) = replay(&folder, into.path(), settings, choices, &notices, &cancel).await? else {
        return Ok(Exit::Interrupted);
    };
    print_findings(&findings);
    // The outputs alone decide, since code often prints a time.
    if findings.mismatches() == 0 {
        return Ok(Exit::Success);
    }
    output::note(&format!("The replay's files are in {}", into.keep().join(OUTPUTS).display()));
    Ok(Exit::Failure)
}

fn print_findings(findings: &Findings) {
    for (path, outcome) in &findings.files {
        let (style, word, remark) = match outcome {
            Outcome::Same => (GOOD, "matches", ""),
            Outcome::Inherited => (DIM, "kept   ", " (from an earlier turn, and not made again)"),
            Outcome::Different => (BAD, "differs", ""),
            Outcome::Missing => (BAD, "missing", " (the replay did not make it)"),
            Outcome::Extra => (BAD, "extra  ", " (the run folder does not have it)"),
        };
        let name = path.to_string_lossy().replace('\n', "\\n");
        output::print(&format!("{}  {}{}", paint(style, word), printable(&name), paint(DIM, remark)));
    }
    if !findings.workspace_files.is_empty() {
        let names: Vec<_> =
            findings.workspace_files.iter().map(|path| one_line(&path.to_string_lossy(), 200)).collect();
        output::print(&printable(&format!("Outside {OUTPUTS}, these came out differently: {}", name_some(&names, 20))));
    }
    if let Some(Divergence { step, recorded, replayed }) = &findings.divergence {
        output::print(&format!("The printed output first diverged at {step}:"));
        // Long lines are shown from just before the difference.
        let shared = std::iter::zip(recorded.chars(), replayed.chars()).take_while(|(then, now)| then == now).count();
        for (label, line) in [("recorded", recorded), ("replayed", replayed)] {
            let excerpt: String = line.chars().skip(shared.saturating_sub(80)).take(160).collect();
            output::print(&format!("  {} {}", paint(DIM, &format!("{label}:")), printable(&excerpt)));
        }
    }
    let files = count(findings.compared(), "output file");
    let is_rest_same = findings.divergence.is_none() && findings.workspace_files.is_empty();
    let (good, bad) = (paint(GOOD, "✓"), paint(BAD, "✗"));
    let (mark, verdict) = match (findings.mismatches(), findings.compared()) {
        (0, 0) if is_rest_same => (good, "There are no output files to compare, and all code printed the same".into()),
        (0, 0) => ("?".into(), "There are no output files to compare, so judge the differences above yourself".into()),
        (0, _) => (good, format!("Reproduced: {files}, byte for byte")),
        (mismatches, _) => (bad, format!("Not reproduced: {mismatches} of {files} came out differently")),
    };
    output::print(&format!("{mark} {}", paint(BOLD, &verdict)));
}
