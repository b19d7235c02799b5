use std::fs;

use serde_json::json;

use super::plan::Fault;
use super::trial::{Trial, start_or_resume};
use crate::service::needs_cluster::relay::Relay;
use crate::support::Project;
use crate::support::minio::Minio;

#[test]
fn the_object_store_stops() {
    let (mut trial, mut minio, relay) = (Trial::new("store", 6), Minio::start(), Relay::on("127.0.0.1"));
    let follow = |minio: &Minio| relay.lead_to(minio.endpoint().trim_start_matches("http://"));
    follow(&minio);
    let project = Project::new().minio(&minio).env("AWS_ENDPOINT_URL", &relay.url());
    let project = trial.prepare(project.config(json!({"outputs": {"root": "s3://lab/runs"}})));
    trial.drive(
        &[Fault::KillCli, Fault::StopStore],
        || start_or_resume(&project, ".faraday_runtime/uploads/s3/lab/runs"),
        |_, dice| {
            // Another test may take the port that MinIO gives up.
            relay.lead_to("");
            minio.stop();
            dice.pause(4000);
            minio.restart();
            follow(&minio);
            true
        },
    );

    let stored = project.outside("stored");
    for key in minio.keys() {
        fs::create_dir_all(stored.join(&key).parent().unwrap()).unwrap();
        fs::write(stored.join(&key), minio.get(&key)).unwrap();
    }
    trial.check(&project, &stored, Vec::new);
}
