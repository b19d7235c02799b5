//! A real MinIO on loopback, with dummy keys. `minio` must be on the `PATH`.

use std::net::TcpListener;
use std::process::Command;

use futures::TryStreamExt;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::path::Path as Key;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use tempfile::TempDir;

use super::{Project, Running, wait_until};

pub const BUCKET: &str = "lab";
pub const USER: &str = "dummy-user";
pub const PASSWORD: &str = "dummy-password";

pub struct Minio {
    server: Option<Running>,
    port: u16,
    data: TempDir,
}

impl Minio {
    /// It has one empty bucket, `BUCKET`.
    pub fn start() -> Self {
        let mut minio = Self { server: None, port: 0, data: tempfile::tempdir().unwrap() };
        std::fs::create_dir_all(minio.data.path().join("drive").join(BUCKET)).unwrap();
        minio.restart();
        minio
    }

    pub fn stop(&mut self) {
        self.server = None;
    }

    /// The objects are kept, but the endpoint changes, since another test may have taken the port.
    pub fn restart(&mut self) {
        self.stop();
        wait_until("MinIO has a port of its own", || self.try_start());
    }

    fn try_start(&mut self) -> bool {
        self.port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut command = Command::new("minio");
        command.args(["server", "drive", "--address", &format!("127.0.0.1:{}", self.port)]).current_dir(&self.data);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", self.data.path());
        command.envs([("MINIO_ROOT_USER", USER), ("MINIO_ROOT_PASSWORD", PASSWORD)]);
        // CI mode lets it use the disk that the system is on.
        command.envs([("MINIO_BROWSER", "off"), ("MINIO_UPDATE", "off"), ("MINIO_CI_CD", "on")]);
        let server = self.server.insert(Running::start(command));
        let mut has_ended = false;
        wait_until("MinIO serves or ends", || {
            has_ended = server.child.try_wait().unwrap().is_some();
            has_ended || (server.stdout() + &server.stderr()).contains("API: http")
        });
        let output = server.stdout() + &server.stderr();
        assert!(!has_ended || output.contains("in use"), "MinIO did not start:\n{output}");
        !has_ended
    }

    pub fn endpoint(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn objects(&self) -> Vec<ObjectMeta> {
        block_on(self.client().list(None).try_collect()).unwrap()
    }

    pub fn keys(&self) -> Vec<String> {
        self.objects().into_iter().map(|object| object.location.into()).collect()
    }

    pub fn get(&self, key: &str) -> Vec<u8> {
        block_on(async { self.client().get(&Key::parse(key).unwrap()).await?.bytes().await }).unwrap().into()
    }

    fn client(&self) -> AmazonS3 {
        let builder = AmazonS3Builder::new().with_endpoint(self.endpoint()).with_allow_http(true);
        builder.with_access_key_id(USER).with_secret_access_key(PASSWORD).with_bucket_name(BUCKET).build().unwrap()
    }
}

impl Project {
    /// `s3://` addresses lead to `minio`.
    pub fn minio(self, minio: &Minio) -> Self {
        self.env("AWS_ENDPOINT_URL", &minio.endpoint())
            .env("AWS_ACCESS_KEY_ID", USER)
            .env("AWS_SECRET_ACCESS_KEY", PASSWORD)
    }
}

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}
