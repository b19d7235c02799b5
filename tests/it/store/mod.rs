//! Object storage.

mod needs_minio;

use serde_json::json;

use crate::support::{Project, assert_contains};

#[test]
fn without_credentials_nothing_is_tried() {
    // If the check failed, these would keep every request on a socket of our own.
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let ours = format!("http://{}", listener.local_addr().unwrap());
    let project = Project::new().script(json!([{"say": "Hi"}])).config(json!({"outputs": {"root": "s3://lab/runs"}}));
    let project = project.env("AWS_ENDPOINT_URL", &ours).env("AWS_METADATA_ENDPOINT", &ours);
    let run = project.run(&["run", "Say hello"]).exits(2);
    assert_contains(&run.stderr, "export AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");

    let project = project.env("AZURE_STORAGE_ENDPOINT", &ours).env("AZURE_MSI_ENDPOINT", &ours);
    assert_contains(&project.run(&["show", "az://lab/run"]).exits(2).stderr, "no credentials for az://");
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
}

#[test]
fn keys_in_an_address_are_refused_and_not_repeated() {
    let run = Project::new().run(&["show", "s3://me:hunter2hunter2@lab/run"]).exits(2);
    assert_contains(&run.stderr, "s3://BUCKET/PREFIX");
    assert!(!run.stderr.contains("hunter2"));
}
