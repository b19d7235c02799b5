//! Asking the user at the terminal whether a host may be reached.

use std::fs::File;
use std::io::{ErrorKind, Read, Result, Write};
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use rustix::termios::{QueueSelector, tcflush};

use crate::network::{Answer, Asker};

/// The terminal is polled, because a thread blocked on it would outlive a withdrawn question and take the next line.
const POLL: Duration = Duration::from_millis(50);

pub fn asker() -> Asker {
    Arc::new(|host| Box::pin(async move { ask(&host).await.unwrap_or(Answer::No) }))
}

async fn ask(host: &str) -> Result<Answer> {
    let mut terminal =
        File::from(rustix::fs::open("/dev/tty", OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?);
    // What was typed before the question is no answer to it.
    tcflush(&terminal, QueueSelector::IFlush)?;
    write!(
        terminal,
        "\nThe run wants to connect to {host}, and could send your files there.\nAllow it? [y]es, [a]lways, [N]o: "
    )?;
    let mut line = [0; 256];
    let length = loop {
        match terminal.read(&mut line) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => tokio::time::sleep(POLL).await,
            read => break read?,
        }
    };
    Ok(match line[..length].trim_ascii().to_ascii_lowercase().as_slice() {
        b"y" | b"yes" => Answer::Yes,
        b"a" | b"always" => Answer::Always,
        _ => Answer::No,
    })
}
