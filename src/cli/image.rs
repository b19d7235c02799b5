//! `faraday image`.

use super::{Exit, Invocation, output};
use crate::config::Overrides;
use crate::error::Result;
use crate::event::Reporter;
use crate::sandbox::docker::Engine;
use crate::sandbox::image;

#[derive(clap::Args)]
pub struct Args {
    /// Also name the image so, as in registry.example.org/lab/sandbox:1
    #[arg(long, short, value_name = "NAME")]
    tag: Option<String>,
    /// Push that name to its registry
    #[arg(long, requires = "tag")]
    push: bool,
    /// Build for another platform, such as linux/amd64
    #[arg(long)]
    platform: Option<String>,
    /// Print the Dockerfile, and build nothing
    #[arg(long, conflicts_with_all = ["tag", "push", "platform"])]
    print: bool,
}

pub async fn run(Args { tag, push, platform, print }: Args, invocation: &Invocation) -> Result<Exit> {
    let settings = invocation.settings(Overrides::default())?;
    let execution = &settings.config.execution;
    if print {
        output::print(image::dockerfile(execution).trim_end());
        return Ok(Exit::Success);
    }
    let reporter = Reporter::new(|_, progress| output::note(&output::printable(&progress)));
    let engine = Engine::connect(&settings.env).await?;
    let image = image::provide(&engine, execution, platform.as_deref(), &reporter).await?;
    if let Some(tag) = &tag {
        engine.tag(&image, tag).await?;
        if push {
            reporter.update(format!("Pushing {tag}"));
            engine.push(tag).await?;
        }
    }
    output::print(&output::printable(&tag.unwrap_or(image.name)));
    Ok(Exit::Success)
}
