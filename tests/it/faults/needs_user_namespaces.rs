use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::plan::Fault;
use super::trial::{Trial, arguments, batch_in};
use crate::support::{Project, Running};

/// A tmpfs that only the processes of one namespace see, so that mounting it takes no privilege.
struct SmallDisk {
    holder: Running,
    /// The way to it from outside.
    path: PathBuf,
}

impl SmallDisk {
    fn mount(folder: &Path, kilobytes: usize) -> Self {
        fs::create_dir_all(folder).unwrap();
        let script = format!(r#"mount -t tmpfs -o size={kilobytes}k small "$0" && echo mounted && read -r _"#);
        let mut command = Command::new("unshare");
        command.args(["--user", "--map-root-user", "--mount", "sh", "-c", &script]).arg(folder).stdin(Stdio::piped());
        let mut holder = Running::start(command);
        holder.wait_for("mounted");
        Self { path: format!("/proc/{}/root{}", holder.child.id(), folder.display()).into(), holder }
    }

    /// The same command, in the namespace.
    fn enter(&self, command: &Command) -> Command {
        let mut entered = Command::new("nsenter");
        entered.args(["--user", "--mount", "--preserve-credentials", "--target", &self.holder.child.id().to_string()]);
        entered.args(["env", "--chdir"]).args(command.get_current_dir()).arg(command.get_program());
        entered.args(command.get_args()).stdin(Stdio::null());
        entered.env_clear().envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        entered
    }

    fn fill_while(&self, wait: impl FnOnce()) {
        let mut ballast: File = tempfile::tempfile_in(&self.path).unwrap();
        assert_eq!(io::copy(&mut io::repeat(0), &mut ballast).unwrap_err().kind(), ErrorKind::StorageFull);
        wait();
    }
}

#[test]
fn the_disk_fills() {
    let mut trial = Trial::new("disk", 8);
    let project = trial.prepare(Project::new());
    let outputs = project.path("run_outputs");
    let disk = SmallDisk::mount(&outputs, 500 * trial.queries);
    trial.drive(
        &[Fault::KillCli, Fault::FillDisk],
        || Running::start(disk.enter(project.command(&[]).args(arguments("run_outputs", batch_in(&disk.path))))),
        |_, dice| {
            disk.fill_while(|| dice.pause(1500));
            true
        },
    );
    assert!(Command::new("cp").arg("-R").arg(disk.path.join(".")).arg(&outputs).status().unwrap().success());
    trial.check(&project, &outputs, Vec::new);
}
