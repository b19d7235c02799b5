//! The Modal backend, against `tests/guest/stand_in`. Its sandboxes are local processes.
#![cfg(target_os = "linux")]

use serde_json::json;

use super::conformance;
use super::play::scripted;
use crate::support::{Project, assert_contains, repository};

fn without_token() -> Project {
    let project = Project::new();
    let (folder, stand_in) = (project.outside("modal"), repository().join("tests/guest/stand_in"));
    std::fs::create_dir(&folder).unwrap();
    project
        .env("PYTHONPATH", stand_in.to_str().unwrap())
        .env("PYTHONDONTWRITEBYTECODE", "1")
        .env("STAND_IN_FOLDER", folder.to_str().unwrap())
        .config(json!({"execution": {"backend": "modal", "workspace": {"mount_path": folder.join("workspace")}}}))
}

fn project() -> Project {
    without_token().env("MODAL_TOKEN_ID", "ak-stand-in").env("MODAL_TOKEN_SECRET", "as-stand-in")
}

conformance!(project; basic);

#[test]
fn a_missing_token_or_package_is_named_with_the_remedy() {
    let project = scripted(without_token(), &[]);
    assert_contains(&project.run(&["a question"]).stderr, "there is no Modal token\nhint: run `modal setup`");

    let absent = project.outside("absent");
    std::fs::create_dir(&absent).unwrap();
    std::fs::write(absent.join("modal.py"), "raise ImportError").unwrap();
    let stderr = project.env("PYTHONPATH", absent.to_str().unwrap()).run(&["a question"]).stderr;
    assert_contains(&stderr, "the modal package is not installed");
    assert_contains(&stderr, "hint: pip install modal");
}

mod needs_venv {
    use super::*;
    use crate::sandbox::play::{play, python};
    use crate::support::{read, venv_python};

    conformance!(|| crate::sandbox::with_venv(project()); science);

    #[test]
    fn every_call_fits_the_real_package() {
        let (_, played) = play(project(), [python("1")]);
        let limits = json!({"cpus": 2, "gpus": 1, "memory": "1Gi"});
        let execution = json!({"execution": {"image": "lab/image:1", "packages": ["six"], "limits": limits}});
        let (_, played) = play(played.project.config(execution), [python("1")]);
        let log = played.project.outside("modal/calls.jsonl");
        assert_contains(
            &read(&log),
            r#""memory": [256, 1024], "cpu": [0.125, 2.0], "gpu": "any:1", "block_network": true"#,
        );

        let mut check = std::process::Command::new(venv_python());
        let checked = check.arg(repository().join("tests/guest/check_calls.py")).arg(log).output().unwrap();
        assert_eq!(
            String::from_utf8_lossy(&checked.stdout).trim(),
            "App.lookup Image.build Image.entrypoint Image.from_dockerfile Image.from_registry Image.pip_install \
             Sandbox.create Sandbox.exec Sandbox.terminate StreamWriter.drain StreamWriter.write",
            "{}",
            String::from_utf8_lossy(&checked.stderr)
        );
    }
}
