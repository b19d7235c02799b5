//! `faraday export`.

use std::path::PathBuf;

use super::output::{self, printable};
use super::{Exit, Invocation};
use crate::config::Overrides;
use crate::error::{Error, ErrorKind, Result};
use crate::record::find::find_run;
use crate::report::{Story, notebook, standalone_page};
use crate::util::{write_atomically, write_json};

#[derive(clap::Args)]
pub struct Args {
    /// A run folder, an object store address, a query id, or `last`
    run: String,
    /// The file to write: NAME.ipynb for a notebook, or NAME.html for a page
    #[arg(long, short, value_name = "FILE")]
    output: PathBuf,
}

pub async fn run(Args { run, output }: Args, invocation: &Invocation) -> Result<Exit> {
    let path = invocation.env.path(&output);
    let is_notebook = match output.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
        "ipynb" => true,
        "html" | "htm" => false,
        _ => {
            return Err(Error::usage(format!("the name {} does not tell the format", output.display()))
                .hint("end it in .ipynb for a notebook, or in .html for a page"));
        }
    };
    let story = Story::read(&find_run(&run, &invocation.settings(Overrides::default())?).await?)?;
    let written = match is_notebook {
        true => write_json(&path, &notebook(&story)),
        false => write_atomically(&path, standalone_page(&story)?.as_bytes()),
    };
    written.map_err(|error| error.kind(ErrorKind::Usage).hint("name a file in a folder that you can write to"))?;
    if story.result.is_none() {
        output::note(&output::warning("The run has not ended, so this is only what it has done so far."));
    }
    output::note(&printable(&format!("Wrote {}", invocation.env.show(&path))));
    Ok(Exit::Success)
}
