//! The commands, and telling a prompt from a mistyped one.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::error::ContextKind;
use clap::{CommandFactory, Parser, Subcommand};

use super::{Exit, bridge, changes, export, image, output, replay, resume, run, runs, serve, show, upkeep, view};
use crate::error::{Error, Result};

const EXAMPLES: &str = "Examples:
  faraday \"Which compounds in assay.csv are the most potent?\"
  faraday --model anthropic:claude-sonnet-4-5 --file hits.sdf \"Cluster these by scaffold\"
  faraday --batch-file prompts.csv

Exit codes: 0 answered, 1 failed, 2 wrong usage or config, 3 stopped at a budget, 130 interrupted.";

/// Flags of the original Faraday that have no twin here, and what does their job.
const RETIRED_FLAGS: &[(&str, &str)] = &[
    ("--artifacts-dir", "use --batch-output-root DIR, which holds single runs too, or set outputs.root"),
    ("--collect-artifacts-dir", "use --batch-output-root DIR, which holds single runs too, or set outputs.root"),
    ("--no-artifacts", "every run is recorded: point outputs.root at a temporary folder"),
    ("--docker-image", "set runtime.app_image, or leave it out: on Linux no image is needed"),
    ("--batch-retry-base-delay-seconds", "set batch.retry_base_delay_seconds"),
    ("--batch-retry-max-delay-seconds", "set batch.retry_max_delay_seconds"),
    ("--batch-retry-jitter-seconds", "set batch.retry_jitter_seconds"),
    ("--debug-raw-events", "use --json"),
    ("--debug-include-transient-events", "use --json, which includes streamed text"),
    ("--show-agent-logs", "use --debug"),
];

/// An AI scientist that you can trust with your files
#[derive(Parser)]
#[command(name = "faraday", version, after_help = EXAMPLES)]
pub struct Cli {
    /// The config file [default: $FARADAY_CONFIG, ./faraday.yaml, ~/.faraday/config.yaml]
    #[arg(long, short, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub run: Box<run::Args>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Answer a question, run a batch, or chat (the default command)
    Run(Box<run::Args>),
    /// Go on with an interrupted run or batch
    Resume(resume::Args),
    /// List past runs
    Runs(runs::Args),
    /// Print a past run
    Show(show::Args),
    /// Show what a run changed in its copy of the workspace
    Diff(changes::DiffArgs),
    /// Write a run's changes to the source folder
    Apply(changes::ApplyArgs),
    /// Run the recorded code again, with no model, and compare the outputs
    Replay(replay::Args),
    /// Save a run as a notebook or a self-contained page
    Export(export::Args),
    /// Browse runs and batches in a web browser
    View(view::Args),
    /// Write a starter faraday.yaml
    Init,
    /// Check the config, key, engine, image and cluster
    Doctor(upkeep::Target),
    /// Remove what dead runs left behind
    Clean(upkeep::Target),
    /// Build the sandbox image
    Image(image::Args),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Run the in-cluster service
    Serve(serve::Args),
    /// The Python SDK's end of the pipe
    #[command(hide = true)]
    Bridge(bridge::Args),
    /// A document on stdin, its text on stdout
    #[command(hide = true)]
    ExtractText,
}

impl Cli {
    pub fn from_process() -> Result<Self> {
        let mut words: Vec<OsString> = std::env::args_os().map(shield).collect();
        let matches = Self::command().try_get_matches_from(&words).map_err(explain)?;
        // In `faraday --json run …`, the flags are the command's.
        if let Some(name) = matches.subcommand_name() {
            let position = words.iter().skip(1).position(|word| word == name).unwrap_or(0);
            words[1..=position + 1].rotate_right(1);
        }
        let cli = Self::parse_from(words);
        match cli.run.prompt.as_slice() {
            prompt @ ([word] | [word, _]) => mistyped_command(word, prompt).map_or(Ok(cli), Err),
            _ => Ok(cli),
        }
    }
}

/// A sentence that starts with a dash, such as a list or `-log10(p) of …`, is no flag. A space before it tells clap so.
fn shield(word: OsString) -> OsString {
    let is_sentence = |text: &&str| match text.strip_prefix("--") {
        Some(rest) => rest.starts_with(|c: char| c == '-' || c.is_whitespace()),
        None => text.starts_with('-') && text.contains(char::is_whitespace),
    };
    word.to_str().filter(is_sentence).map(|text| format!(" {text}").into()).unwrap_or(word)
}

/// Clap speaks for itself, and ends the process, unless the flag is one of the original's.
fn explain(error: clap::Error) -> Error {
    let given = error.get(ContextKind::InvalidArg).map(ToString::to_string);
    match RETIRED_FLAGS.iter().find(|(flag, _)| Some(*flag) == given.as_deref()) {
        Some((flag, remedy)) => Error::usage(format!("there is no flag {flag}")).hint(*remedy),
        None => error.exit(),
    }
}

fn mistyped_command(word: &str, prompt: &[String]) -> Option<Error> {
    let commands = Cli::command();
    let names = commands.get_subcommands().filter(|command| !command.is_hide_set()).map(clap::Command::get_name);
    let distances =
        names.chain(["help", "version"]).map(|name| (strsim::damerau_levenshtein(&word.to_lowercase(), name), name));
    let (_, name) = distances.filter(|(distance, name)| *distance <= 1 + name.len() / 7).min()?;
    let meant = if name == "version" { "--version" } else { name };
    let hint = format!("did you mean `faraday {meant}`? To ask the model, use `faraday run {}`", prompt.join(" "));
    Some(Error::usage(format!("`{word}` is not a command")).hint(hint))
}

pub fn print_completions(shell: clap_complete::Shell) -> Result<Exit> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "faraday", &mut script);
    output::print(&String::from_utf8_lossy(&script));
    Ok(Exit::Success)
}
