//! A client for each kind of store, from the variables that its own tools use.
//!
//! Given no credentials, object_store asks the machine's metadata service for some. That hangs on a laptop, and on
//! a shared machine takes an identity that nobody chose, so here it happens only on request.

use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Aws};
use object_store::azure::{AzureConfigKey as Azure, MicrosoftAzureBuilder};
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder, GoogleConfigKey as Google};
use object_store::{ClientOptions, ObjectStore, RetryConfig, StaticCredentialProvider};

use crate::config::Env;
use crate::error::{Error, Result, describe};

const OPT_IN: &str = "FARADAY_INSTANCE_CREDENTIALS";

pub fn client(scheme: &str, bucket: &str, env: &Env) -> Result<Arc<dyn ObjectStore>> {
    match scheme {
        "gs" => google(bucket, env),
        "az" => azure(bucket, env),
        _ => aws(bucket, env),
    }
}

fn aws(bucket: &str, env: &Env) -> Result<Arc<dyn ObjectStore>> {
    let given = Given::<Aws>::new("AWS_", env);
    let has_credentials = given.has_any(&[
        &[Aws::AccessKeyId, Aws::SecretAccessKey],
        &[Aws::WebIdentityTokenFile, Aws::RoleArn],
        &[Aws::ContainerCredentialsFullUri, Aws::ContainerAuthorizationTokenFile],
    ]);
    let remedy = "export AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY \
                  (from a profile: eval \"$(aws configure export-credentials --format env)\")";
    require(has_credentials, "s3", remedy, env)?;
    let options = options(given.get(&Aws::S3Endpoint).or(given.get(&Aws::Endpoint)))?;
    let builder = AmazonS3Builder::new().with_client_options(options).with_retry(retries());
    // A task's address would be preferred to the pod identity that was accepted above.
    let settings = given.0.into_iter().filter(|(key, _)| *key != Aws::ContainerCredentialsRelativeUri || opts_in(env));
    shared(
        settings
            .fold(builder, |builder, (key, value)| builder.with_config(key, value))
            .with_bucket_name(bucket)
            .build(),
    )
}

fn google(bucket: &str, env: &Env) -> Result<Arc<dyn ObjectStore>> {
    let mut given = Given::<Google>::new("GOOGLE_", env);
    let login = env.path("~/.config/gcloud/application_default_credentials.json");
    if login.is_file() {
        given.0.insert(0, (Google::ApplicationCredentials, login.to_string_lossy().into()));
    }
    let token = given.get(&Google::BearerToken).map(|token| GcpCredential { bearer: token.into() });
    let has_file =
        given.has_any(&[&[Google::ServiceAccount], &[Google::ServiceAccountKey], &[Google::ApplicationCredentials]]);
    let remedy = "run `gcloud auth application-default login`, or export GOOGLE_APPLICATION_CREDENTIALS";
    require(has_file || token.is_some(), "gs", remedy, env)?;
    let options = options(given.get(&Google::BaseUrl))?;
    let mut builder = GoogleCloudStorageBuilder::new().with_client_options(options).with_retry(retries());
    if let Some(token) = token {
        builder = builder.with_credentials(Arc::new(StaticCredentialProvider::new(token)));
    }
    shared(
        given
            .0
            .into_iter()
            .fold(builder, |builder, (key, value)| builder.with_config(key, value))
            .with_bucket_name(bucket)
            .build(),
    )
}

fn azure(container: &str, env: &Env) -> Result<Arc<dyn ObjectStore>> {
    let mut given = Given::<Azure>::new("AZURE_", env);
    // The spellings of Azure's own command line.
    for (name, key) in [("AZURE_STORAGE_ACCOUNT", Azure::AccountName), ("AZURE_STORAGE_KEY", Azure::AccessKey)] {
        given.0.extend(env.get(name).filter(|_| given.get(&key).is_none()).map(|value| (key, value.into())));
    }
    let has_secret = given.has_any(&[
        &[Azure::AccessKey],
        &[Azure::SasKey],
        &[Azure::Token],
        &[Azure::ClientId, Azure::AuthorityId, Azure::ClientSecret],
        &[Azure::ClientId, Azure::AuthorityId, Azure::FederatedTokenFile],
    ]);
    let remedy = "export AZURE_STORAGE_ACCOUNT_NAME, and AZURE_STORAGE_ACCOUNT_KEY or AZURE_USE_AZURE_CLI=true";
    require(has_secret || given.get(&Azure::UseAzureCli).is_some_and(is_yes), "az", remedy, env)?;
    let builder =
        MicrosoftAzureBuilder::new().with_client_options(options(given.get(&Azure::Endpoint))?).with_retry(retries());
    shared(
        given
            .0
            .into_iter()
            .fold(builder, |builder, (key, value)| builder.with_config(key, value))
            .with_container_name(container)
            .build(),
    )
}

/// The variables with one prefix that object_store has a setting for.
struct Given<K>(Vec<(K, String)>);

impl<K: FromStr + PartialEq> Given<K> {
    fn new(prefix: &str, env: &Env) -> Self {
        let named = env.variables().filter(|(name, _)| name.starts_with(prefix));
        Self(named.filter_map(|(name, value)| Some((name.to_lowercase().parse().ok()?, value.trim().into()))).collect())
    }

    fn get(&self, wanted: &K) -> Option<&str> {
        self.0.iter().rfind(|(key, _)| key == wanted).map(|(_, value)| value.as_str())
    }

    fn has_any(&self, sets: &[&[K]]) -> bool {
        sets.iter().any(|set| set.iter().all(|key| self.get(key).is_some()))
    }
}

fn require(has_credentials: bool, scheme: &str, remedy: &str, env: &Env) -> Result<()> {
    if has_credentials || opts_in(env) {
        return Ok(());
    }
    Err(Error::usage(format!("there are no credentials for {scheme}:// addresses"))
        .hint(format!("{remedy}; to use this cloud machine's own identity, export {OPT_IN}=1")))
}

fn opts_in(env: &Env) -> bool {
    env.get(OPT_IN).is_some_and(is_yes)
}

fn is_yes(value: &str) -> bool {
    ["1", "true", "yes"].contains(&value.to_lowercase().as_str())
}

/// A large object may take any time, as long as it keeps moving.
fn options(endpoint: Option<&str>) -> Result<ClientOptions> {
    let scheme =
        endpoint.map(|endpoint| url::Url::parse(endpoint).map(|url| url.scheme().to_owned()).unwrap_or_default());
    if !matches!(scheme.as_deref(), None | Some("http" | "https")) {
        return Err(Error::usage("the object store's endpoint is not an http:// or https:// address")
            .hint("write it like http://localhost:9000"));
    }
    let options = ClientOptions::new().with_timeout_disabled().with_read_timeout(Duration::from_secs(120));
    Ok(options.with_allow_http(scheme.as_deref() == Some("http")))
}

/// Few and quick, so that a wrong endpoint fails at once. An upload has retries of its own around these.
fn retries() -> RetryConfig {
    RetryConfig { max_retries: 3, retry_timeout: Duration::from_secs(60), ..RetryConfig::default() }
}

fn shared(built: object_store::Result<impl ObjectStore>) -> Result<Arc<dyn ObjectStore>> {
    match built {
        Ok(store) => Ok(Arc::new(store)),
        Err(error) => Err(Error::usage(format!("the object store's settings are wrong: {}", describe(&error)))),
    }
}
