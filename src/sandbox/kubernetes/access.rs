//! Finding the cluster: in the kubeconfig, or else around us.

use std::path::PathBuf;
use std::time::Duration;

use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::ConfigExt;
use kube::client::retry::RetryPolicy;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use tower::{BoxError, ServiceBuilder};

use super::image::Loader;
use crate::config::{Env, Settings};
use crate::error::{Error, Result, describe};
use crate::util::name_some;

/// Below the idle limit of common load balancers, which drop a connection without a word.
const LONGEST_IDLE: Duration = Duration::from_secs(30);
/// Until a reply begins. A connection that has died without a word would otherwise be waited on for ever.
const LONGEST_SILENCE: Duration = Duration::from_secs(35);

pub struct Access {
    pub client: Client,
    /// The context and its server, for the user.
    pub description: String,
    pub loader: Option<Loader>,
}

impl Access {
    pub async fn find(settings: &Settings) -> Result<Self> {
        let (env, wanted) = (&settings.env, &settings.config.execution.kubernetes);
        let is_inside = env.get("KUBERNETES_SERVICE_HOST").is_some() && wanted.context.is_none();
        let (mut config, place, loader) = match read_kubeconfig(env)? {
            Some(kubeconfig) => {
                let context = choose_context(&kubeconfig, wanted.context.as_deref())?;
                let loader = Loader::of(&kubeconfig, &context);
                let place = format!("the context {context}");
                let options = KubeConfigOptions { context: Some(context), ..Default::default() };
                let config = Config::from_custom_kubeconfig(kubeconfig, &options).await;
                (config.map_err(|error| unusable(&place, &error))?, place, loader)
            }
            None if is_inside => {
                let place = "this pod's service account".to_owned();
                (Config::incluster().map_err(|error| unusable(&place, &error))?, place, None)
            }
            None => {
                let searched: Vec<_> = kubeconfig_paths(env).iter().map(|path| env.show(path)).collect();
                return Err(Error::setup(format!("there is no kubeconfig at {}", searched.join(" or ")))
                    .hint("set KUBECONFIG, or make a local cluster with `kind create cluster` or `minikube start`"));
            }
        };
        if let Some(namespace) = &wanted.namespace {
            config.default_namespace = check_namespace(namespace)?.into();
        }
        let description = format!("{place} at {}", config.cluster_url.to_string().trim_end_matches('/'));
        Ok(Self { client: build_client(config).map_err(|error| unusable(&place, &error))?, description, loader })
    }
}

fn kubeconfig_paths(env: &Env) -> Vec<PathBuf> {
    let listed = env.get("KUBECONFIG").unwrap_or("~/.kube/config").split(':');
    listed.filter(|path| !path.is_empty()).map(|path| env.path(path)).collect()
}

/// As for kubectl, a listed file may be absent, and the first to set something wins.
fn read_kubeconfig(env: &Env) -> Result<Option<Kubeconfig>> {
    let mut merged: Option<Kubeconfig> = None;
    for path in kubeconfig_paths(env).iter().filter(|path| path.exists()) {
        let next = Kubeconfig::read_from(path).and_then(|next| merged.take().unwrap_or_default().merge(next));
        merged = Some(next.map_err(|error| unusable(&env.show(path), &error))?);
    }
    Ok(merged)
}

fn choose_context(kubeconfig: &Kubeconfig, wanted: Option<&str>) -> Result<String> {
    let known: Vec<_> = kubeconfig.contexts.iter().map(|context| context.name.as_str()).collect();
    let problem = match wanted.or(kubeconfig.current_context.as_deref()).filter(|name| !name.is_empty()) {
        Some(name) if known.contains(&name) => return Ok(name.into()),
        _ if known.is_empty() => {
            return Err(Error::setup("the kubeconfig names no cluster").hint("set KUBECONFIG to a cluster's file"));
        }
        Some(name) => format!("the kubeconfig has no context {name:?}"),
        None => "the kubeconfig has no current context".into(),
    };
    Err(Error::usage(problem).hint(format!("pass --context with one of: {}", name_some(&known, 10))))
}

fn check_namespace(name: &str) -> Result<&str> {
    let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    if (1..=63).contains(&name.len()) && name.bytes().all(is_allowed) {
        return Ok(name);
    }
    Err(Error::usage(format!("{name:?} cannot be a namespace")).hint("use up to 63 of a-z, 0-9 and `-`"))
}

fn unusable(what: &str, error: &(dyn std::error::Error + 'static)) -> Error {
    // The lines after the first may quote the file, which holds credentials.
    let reason = describe(error).lines().next().unwrap_or_default().to_owned();
    Error::setup(format!("cannot use {what}: {reason}")).hint("check that `kubectl get pods` works")
}

/// kube's own client leaves Nagle's algorithm on, which can hold up each call for 40 ms.
fn build_client(config: Config) -> kube::Result<Client> {
    if config.proxy_url.is_some() {
        return Client::try_from(config);
    }
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_nodelay(true);
    connector.set_connect_timeout(config.connect_timeout);
    let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(LONGEST_IDLE)
        .build(config.rustls_https_connector_with_connector(connector)?);
    let service = ServiceBuilder::new()
        .map_future(unless_silent)
        .layer(config.base_uri_layer())
        .retry(RetryPolicy::server_retry())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, config.default_namespace))
}

async fn unless_silent<T>(reply: impl Future<Output = Result<T, BoxError>>) -> Result<T, BoxError> {
    tokio::time::timeout(LONGEST_SILENCE, reply).await?
}
