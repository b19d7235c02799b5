//! From the settings to a pod spec.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};

use super::isolation::{self, CUTTER, Isolation};
use super::quota::quantity;
use crate::config::{Execution, InitMode, NetworkMode, Settings};
use crate::error::{Error, Result};
use crate::sandbox::{MANAGED_BY, Placement, guest};

pub const CONTAINER: &str = "sandbox";
/// The guest's abstract Unix socket.
pub const ADDRESS: &str = "faraday";

/// Selects every sandbox pod.
pub const SANDBOXES: &str = "app.kubernetes.io/managed-by=faraday,app.kubernetes.io/component=sandbox";
/// Labels: the pod's own name, its owner's uid, and the pool in which it waits.
pub const NAME: &str = "faraday.dev/sandbox";
pub const OWNER: &str = "faraday.dev/owner";
pub const WARM: &str = "faraday.dev/warm";

const USER: u32 = 1000;
/// A busy node can be slow to report that a container is running.
const FIRST_CONTACT: Duration = Duration::from_secs(300);
const CLAIM_HINT: &str = "put the data on a claim, and mount it with execution.kubernetes.pod (see docs/kubernetes.md)";

/// All that a pod is made from. Two with equal blueprints can stand in for each other.
#[derive(Clone, PartialEq)]
pub struct Blueprint {
    pub image: String,
    pub is_isolated: bool,
    pub start_timeout: Duration,
    pub grace: Duration,
    root: PathBuf,
    spec: Value,
}

impl Blueprint {
    pub fn new(settings: &Settings, image: &str) -> Result<Self> {
        let execution = &settings.config.execution;
        if settings.config.runtime.workspace.init_mode == InitMode::Bind {
            return Err(Error::usage("init_mode: bind cannot work on a cluster, whose pods do not see this machine")
                .hint(format!("use init_mode: copy, and then `faraday apply`; or {CLAIM_HINT}")));
        }
        if !execution.mounts.is_empty() {
            return Err(
                Error::usage("execution.mounts names folders of this machine, which pods do not see").hint(CLAIM_HINT)
            );
        }
        let (kubernetes, is_isolated) = (&execution.kubernetes, execution.network != NetworkMode::Direct);
        let ours = spec(settings, image)?;
        let mut spec = ours.clone();
        merge(&mut spec, &Value::Object(kubernetes.pod.clone()));
        check_patched(&ours, &spec, is_isolated)?;
        // Both containers run one image, so they get it in one way.
        spec["containers"][1]["imagePullPolicy"] = spec["containers"][0]["imagePullPolicy"].clone();
        let (start_timeout, grace) = (kubernetes.start_timeout.0, kubernetes.grace.0);
        Ok(Self {
            image: image.into(),
            is_isolated,
            start_timeout,
            grace,
            root: Placement::remote(settings).root,
            spec,
        })
    }

    pub fn spec(&self, isolation: Isolation) -> Value {
        let mut spec = self.spec.clone();
        if let Some(containers) = spec["containers"].as_array_mut() {
            containers.retain(|container| isolation == Isolation::Cut || container["name"] != CUTTER);
        }
        spec
    }

    pub fn placement(&self) -> Placement {
        let mounts = self.spec["containers"][0]["volumeMounts"].as_array().into_iter().flatten();
        let inside = mounts.filter_map(|mount| Path::new(mount["mountPath"].as_str()?).strip_prefix(&self.root).ok());
        let foreign = inside.filter(|path| !path.as_os_str().is_empty()).map(Into::into).collect();
        Placement { root: self.root.clone(), is_remote: true, outlives_connection: true, foreign, ..Default::default() }
    }
}

pub fn metadata(name: &str, component: &str) -> Value {
    json!({"name": name, "labels": {MANAGED_BY.0: MANAGED_BY.1, "app.kubernetes.io/component": component}})
}

pub fn pod(name: &str, spec: Value) -> Value {
    let mut metadata = metadata(name, "sandbox");
    metadata["labels"][NAME] = name.into();
    metadata["annotations"] = json!({
        "kubectl.kubernetes.io/default-container": CONTAINER,
        // A mesh's proxy would be a way out, and would keep a finished pod alive.
        "sidecar.istio.io/inject": "false",
        "linkerd.io/inject": "disabled",
    });
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
}

fn spec(settings: &Settings, image: &str) -> Result<Value> {
    let execution = &settings.config.execution;
    let grace = execution.kubernetes.grace.0;
    // The kubelet would expand `$(NAME)`.
    let variable = |(name, value): (String, String)| json!({"name": name, "value": value.replace('$', "$$")});
    let env: Vec<_> = guest::startup_env(settings)?.into_iter().map(variable).collect();
    let root = execution.workspace.mount_path.as_str();
    let scratch = [("tmp", "/tmp"), ("shm", "/dev/shm")].into_iter().filter(|(_, path)| Path::new(path) != root);
    let mounts = scratch.chain([("workspace", root)]).map(|(name, path)| json!({"name": name, "mountPath": path}));
    let sandbox = json!({
        "name": CONTAINER,
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "command": guest::listener(ADDRESS, FIRST_CONTACT, grace),
        "workingDir": "/",
        "env": env,
        "resources": resources(execution)?,
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": mounts.collect::<Vec<_>>(),
    });
    Ok(json!({
        "containers": [sandbox, isolation::cutter(image, execution.limits.cpus.is_some())],
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        // With no fsGroup, which would change the owner of the files on a user's claim.
        "securityContext": {
            "runAsNonRoot": true, "runAsUser": USER, "runAsGroup": USER, "seccompProfile": {"type": "RuntimeDefault"},
        },
        "volumes": [
            {"name": "workspace", "emptyDir": {}},
            {"name": "tmp", "emptyDir": {}},
            {"name": "shm", "emptyDir": {"medium": "Memory"}},
        ],
    }))
}

fn resources(execution: &Execution) -> Result<Value> {
    let (requests, limits) = (&execution.kubernetes.requests, &execution.limits);
    let mut resources = json!({});
    let cpus = limits.cpus.map(|cpus| format!("{}m", (cpus * 1000.0).ceil()));
    let memory = Some(limits.memory.to_string());
    for (name, request, limit, example) in
        [("cpu", &requests.cpu, cpus, "100m or 2"), ("memory", &requests.memory, memory, "256Mi or 2Gi")]
    {
        let requested = quantity(request).ok_or_else(|| {
            Error::usage(format!("execution.kubernetes.requests.{name}: `{request}` is not a Kubernetes quantity"))
                .hint(format!("write it like {example}"))
        })?;
        // A request above the limit is invalid, and lowering only the limit is a natural thing to do.
        let lower_limit = limit.as_ref().filter(|limit| quantity(limit).is_some_and(|limit| limit < requested));
        resources["requests"][name] = json!(lower_limit.unwrap_or(request));
        if let Some(limit) = limit {
            resources["limits"][name] = limit.into();
        }
    }
    if limits.gpus > 0 {
        resources["limits"]["nvidia.com/gpu"] = limits.gpus.into();
    }
    Ok(resources)
}

/// A JSON merge patch, except that the lists whose items have names are merged item by item.
fn merge(target: &mut Value, patch: &Value) {
    let (Some(fields), Some(changes)) = (target.as_object_mut(), patch.as_object()) else {
        return json_patch::merge(target, patch);
    };
    for (field, change) in changes {
        match (field.as_str(), fields.get_mut(field), change) {
            (_, _, Value::Null) => drop(fields.remove(field)),
            ("containers", Some(Value::Array(items)), Value::Array(new)) => merge_by("name", items, new, merge),
            // Half of a volume or a variable, mixed with half of another, is never valid.
            ("volumes" | "env", Some(Value::Array(items)), Value::Array(new)) => {
                merge_by("name", items, new, Value::clone_from);
            }
            ("volumeMounts", Some(Value::Array(items)), Value::Array(new)) => {
                merge_by("mountPath", items, new, Value::clone_from);
            }
            _ => merge(fields.entry(field).or_insert(Value::Null), change),
        }
    }
}

fn merge_by(key: &str, items: &mut Vec<Value>, changes: &[Value], combine: fn(&mut Value, &Value)) {
    for change in changes {
        match items.iter_mut().find(|item| item[key] == change[key]) {
            Some(item) => combine(item, change),
            None => items.push(change.clone()),
        }
    }
}

/// Refuses the changes under which the sandbox would not work, or would harm the node.
fn check_patched(ours: &Value, patched: &Value, is_isolated: bool) -> Result<()> {
    let refuse = |what: &str, hint: &str| Err(Error::usage(format!("execution.kubernetes.pod {what}")).hint(hint));
    let Some(containers) = patched["containers"].as_array() else {
        return refuse("has `containers` that are not a list", "write `containers: [{name: sandbox, …}]`");
    };
    if containers.iter().any(|container| container["name"].is_null() || container["image"].is_null()) {
        return refuse("adds a container with no name or no image", "the one that runs code is named `sandbox`");
    }
    let changes = |field: &str| (0..2).any(|index| containers[index][field] != ours["containers"][index][field]);
    let enables = |field: &str| patched[field] == true;
    let shares_processes = enables("hostPID") || enables("shareProcessNamespace");
    let faults = [
        (changes("image"), "sets the sandbox's image", "set execution.image instead"),
        (changes("command") || changes("args"), "sets the sandbox's command", "leave that to Faraday"),
        (patched["restartPolicy"] != "Never", "sets restartPolicy", "leave it out: Faraday replaces a lost pod"),
        (shares_processes, "shares the sandbox's processes", "leave out hostPID and shareProcessNamespace"),
        (enables("hostNetwork") && is_isolated, "sets hostNetwork", "leave it out, or set execution.network: direct"),
    ];
    faults.into_iter().find(|(holds, ..)| *holds).map_or(Ok(()), |(_, what, hint)| refuse(what, hint))
}
