use std::time::Duration;

use serde_json::json;

use super::plan::{Dice, Fault};
use super::trial::{Trial, start_or_resume};
use crate::cluster::needs_cluster::proxy::Proxy;
use crate::service::needs_cluster::lab::Lab;
use crate::support::cluster::Namespace;

fn names(namespace: &Namespace, selection: &[&str]) -> Vec<String> {
    // Callers ask in a loop, and kubectl is costly.
    std::thread::sleep(Duration::from_millis(300));
    namespace.kubectl(&[&["get", "--output", "name"], selection].concat()).lines().map(Into::into).collect()
}

fn delete_a_pod(namespace: &Namespace, dice: &mut Dice) -> bool {
    let pods = names(namespace, &["pods"]);
    let delete = |pod: &String| namespace.kubectl(&["delete", pod, "--wait=false", "--ignore-not-found"]);
    pods.get(dice.below(pods.len().max(1))).is_some_and(|pod| !delete(pod).is_empty())
}

#[test]
fn the_cli_its_pods_and_its_connections_are_killed() {
    let (mut trial, namespace) = (Trial::new("cluster", 3), Namespace::new());
    let proxy = Proxy::new(&namespace);
    let project = proxy.serve(namespace.project()).config(json!({"execution": {"kubernetes": {"grace": 20}}}));
    let project = trial.prepare(project);
    trial.drive(
        &[Fault::KillCli, Fault::DeletePod, Fault::CutExec],
        || start_or_resume(&project, "run_outputs"),
        |fault, dice| match fault {
            Fault::DeletePod => delete_a_pod(&namespace, dice),
            _ => {
                let is_connected = !proxy.conduct().clients.is_empty();
                proxy.cut();
                is_connected
            }
        },
    );
    trial.check(&project, &project.path("run_outputs"), || names(&namespace, &["pods,jobs,networkpolicies"]));
}

#[test]
fn the_controller_is_killed() {
    let (mut trial, lab) = (Trial::new("service", 3), Lab::new());
    let (site, laptop) = (trial.equip(lab.site(json!({}))), trial.pose(lab.laptop()));
    let mut controller = lab.serve(&site, &[]);
    trial.drive(
        &[Fault::KillController, Fault::CutClient],
        || lab.spawn_client(&laptop, &[]),
        |fault, dice| {
            if fault == Fault::KillController {
                controller.process.child.kill().unwrap();
                dice.pause(1000);
                controller = lab.serve(&site, &[]);
            }
            lab.relay.lead_to(&controller.address);
            true
        },
    );
    assert_eq!(trial.resumes, 0, "the client rides out every fault");
    trial.check(&laptop, &laptop.path("run_outputs"), || names(&lab.namespace, &["pods"]));
}
