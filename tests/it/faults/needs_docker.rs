use std::process::Command;

use faraday::sandbox::MANAGED_BY;

use super::plan::Fault;
use super::trial::{Trial, start_or_resume};
use crate::sandbox::docker_project;
use crate::support::Project;

/// The names of the project's own containers or volumes, which are those that mount one of its folders.
fn owned(project: &Project, kind: &str, listing: &[&str]) -> Vec<String> {
    // Other tests' objects vanish between the two commands, so the exit code of the second says nothing.
    let docker = |arguments: &[&str]| Command::new("docker").arg(kind).args(arguments).output().unwrap();
    let label = format!("label={}={}", MANAGED_BY.0, MANAGED_BY.1);
    let all = docker(&[listing, &["--quiet", "--filter", &label]].concat());
    assert!(all.status.success(), "{}", String::from_utf8_lossy(&all.stderr));
    let all = String::from_utf8(all.stdout).unwrap();
    let inspect: Vec<_> = ["inspect", "--format", "{{.Name}} {{json .}}"].into_iter().chain(all.lines()).collect();
    let described = String::from_utf8(docker(&inspect).stdout).unwrap();
    let ours = described.lines().filter(|line| line.contains(project.dir().to_str().unwrap()));
    ours.map(|line| line.split(' ').next().unwrap().trim_start_matches('/').into()).collect()
}

#[test]
fn the_cli_and_its_containers_are_killed() {
    let mut trial = Trial::new("docker", 80);
    let project = trial.prepare(docker_project());
    trial.drive(
        &[Fault::KillCli, Fault::KillContainer],
        || start_or_resume(&project, "run_outputs"),
        |_, dice| {
            let running = owned(&project, "container", &["ls"]);
            let victim = running.get(dice.below(running.len().max(1)));
            victim.is_some_and(|name| Command::new("docker").args(["kill", name]).output().unwrap().status.success())
        },
    );
    trial.check(&project, &project.path("run_outputs"), || {
        [owned(&project, "container", &["ls", "--all"]), owned(&project, "volume", &["ls"])].concat()
    });
}
