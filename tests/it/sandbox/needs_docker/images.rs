//! The default image, users' own, and `execution.packages`.

use std::process::Command;

use serde_json::json;

use super::docker;
use super::proxy::{Proxy, Rules};
use crate::sandbox::play::{bash, play, python, scripted};
use crate::sandbox::{docker_project, science_image, serve};
use crate::support::{Finished, Project, Running, assert_contains, read};

/// An image of one test's own, removed with those that were built on it.
struct Own(Vec<String>);

impl Own {
    fn build(project: &Project, lines: &str) -> Self {
        let (name, folder) = (faraday::util::new_id("faraday-test"), project.outside("image"));
        std::fs::create_dir_all(&folder).unwrap();
        std::fs::write(folder.join("Dockerfile"), format!("FROM {}\nLABEL test={name}\n{lines}", science_image()))
            .unwrap();
        let built =
            Command::new("docker").args(["build", "--network=none", "--tag", &name]).arg(folder).output().unwrap();
        assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
        Self(vec![name])
    }
}

impl Drop for Own {
    fn drop(&mut self) {
        self.0.iter().rev().for_each(|name| drop(docker(&["rmi", name])));
    }
}

#[test]
fn the_default_image_does_chemistry() {
    let code = "import Bio, openpyxl, pandas, pypdf, reportlab, requests, scipy, seaborn, sklearn, xlrd
from rdkit import Chem
from rdkit.Chem import Descriptors, Draw
warfarin = Chem.MolFromSmiles('CC(=O)CC(c1ccccc1)c1c(O)c2ccccc2oc1=O')
print(round(Descriptors.MolWt(warfarin), 2))
Draw.MolToImage(warfarin)";
    let ([drawn], _) = play(docker_project(), [python(code)]);
    drawn.is("308.33\n[Figure saved as agent_outputs/figure_1.png]").adds(&["figure_1.png"]);
}

#[test]
fn molecules_in_a_writer_that_was_left_open_are_saved() {
    let code = "from rdkit import Chem
closed, hits = Chem.SDWriter('other.sdf'), Chem.SDWriter('agent_outputs/hits.sdf')
closed.close()
hits.write(Chem.MolFromSmiles('CCO'))";
    let ([written, logged], played) = play(docker_project(), [python(code), python("Chem.MolFromSmiles('C1')")]);
    written.is("(no output)");
    logged.has("unclosed ring");
    assert!(read(played.output("hits.sdf")).ends_with("$$$$\n"));
}

#[test]
fn an_image_may_have_its_own_user_and_commands_and_a_minimal_python() {
    let project = docker_project();
    let minimal = "RUN rm -r /usr/lib/python3*/lib-dynload /usr/lib/python3*/json /usr/bin/pip*";
    let image = Own::build(&project, &format!("{minimal}\nUSER 4321\nENTRYPOINT [\"false\"]\nCMD [\"--exit\"]"));
    project.write("data", "1");
    let project = project.config(json!({"execution": {"image": image.0[0]}}));
    let ([edited, computed], played) = play(project, [bash("echo 2 >> data; cat data; ls"), python("6 * 7")]);
    computed.is("42");
    edited.is("12\nagent_outputs\ndata");
    assert_eq!(played.changes(), ["modified data"]);
}

#[test]
fn an_image_without_python_is_named_with_the_remedy() {
    let project = docker_project();
    let image = Own::build(&project, "ENV PATH=/nowhere");
    let project = scripted(project, &[bash("true")]).config(json!({"execution": {"image": image.0[0]}}));
    let (project, proxy) = Proxy::start(project, Rules::default());
    assert_contains(&project.run(&["a question"]).stderr, "hint: name an image with python3 3.8+");
    assert_eq!(proxy.containers(), [""; 0]);
}

#[test]
fn an_absent_image_is_pulled() {
    let registry = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let name = format!("{}/lab/absent", registry.local_addr().unwrap());
    std::thread::spawn(move || registry.incoming().for_each(drop));
    let project = scripted(docker_project(), &[]).config(json!({"execution": {"image": name}}));
    let (project, proxy) = Proxy::start(project, Rules::default());
    let stderr = project.run(&["a question"]).stderr;
    assert_contains(&stderr, &format!("the image {name} is not on the engine, and cannot be pulled"));
    assert!(proxy.count("tag=latest") > 0);
}

/// On some storage drivers each step of a build reads the whole image, which no deadline allows for.
fn at_length(mut running: Running) -> Finished {
    running.child.wait().unwrap();
    running.finish()
}

/// Returns the address of a package with one module.
fn serve_wheel(project: &Project) -> String {
    project.write("wheel/tiny.py", "ANSWER = 42");
    project.write("wheel/tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n");
    project.write("wheel/tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n");
    project.write("wheel/tiny-1.dist-info/RECORD", "");
    let zip = ["-m", "zipfile", "--create", "../tiny.whl", "tiny.py", "tiny-1.dist-info"];
    assert!(Command::new("python3").args(zip).current_dir(project.path("wheel")).status().unwrap().success());
    let wheel = std::fs::read(project.path("tiny.whl")).unwrap();
    std::fs::remove_dir_all(project.path("wheel")).unwrap();
    format!("http://{}/tiny-1-py3-none-any.whl", serve(wheel))
}

#[test]
fn packages_are_built_once_by_several_processes() {
    let project = docker_project();
    let mut image = Own::build(&project, "ENV PIP_NO_INDEX=1");
    // On loopback, which a build reaches only with host networking.
    let package = format!("tiny @ {}", serve_wheel(&project));
    let project = project.config(json!({"execution": {"image": image.0[0], "packages": [package]}}));
    let (project, proxy) = Proxy::start(project, Rules::default());
    let tag = format!("{}:tagged", image.0[0]);
    let together = [project.spawn(&["image"]), project.spawn(&["image", "--tag", &tag])];
    let [plain, tagged] = together.map(|running| at_length(running).exits(0));
    image.0.extend([plain.stdout.trim().into(), tag.clone()]);

    assert_eq!(tagged.stdout.trim(), tag);
    assert_contains(&(plain.stderr + &tagged.stderr), "Building the sandbox image: Step");
    let ([imported], played) = play(project, [python("import tiny\ntiny.ANSWER")]);
    imported.is("42");
    assert_eq!(proxy.count("POST /build"), 1);

    let project = played.project.config(json!({"execution": {"packages": ["absent"]}}));
    let failed = project.spawn(&["image"]);
    assert_contains(&at_length(failed).stderr, "No matching distribution found for absent");
}
