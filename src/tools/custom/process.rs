//! A program of the user's that serves tools on its stdin and stdout.

use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

use crate::config::Env;
use crate::error::{Error, Result};

pub struct Process(pub Child);

impl Process {
    /// In a process group of its own, so that the Ctrl-C which stops a chat's turn does not reach it.
    pub fn start(command: &mut Command, env: &Env) -> Result<(Self, ChildStdin, ChildStdout)> {
        let program = command.as_std().get_program().display().to_string();
        let spawned =
            command.current_dir(&env.cwd).stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0).spawn();
        let mut child = spawned.map_err(|error| Error::usage(format!("cannot run {program}: {error}")))?;
        let pipes = child.stdin.take().zip(child.stdout.take());
        let (stdin, stdout) = pipes.ok_or_else(|| Error::failed(format!("{program} has no pipes")))?;
        Ok((Self(child), stdin, stdout))
    }

    /// Reaches its children too, since the program is often only a launcher.
    pub fn signal(&self, signal: Signal) {
        if let Some(group) = self.0.id().and_then(|id| Pid::from_raw(id as i32)) {
            let _ = kill_process_group(group, signal);
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(Signal::TERM);
    }
}
