//! Reading faraday.yaml.

use faraday::config::{AppRuntime, Backend, Config, Duration, Env, InitMode, Memory, Overrides, Provider, Settings};
use faraday::error::{Error, ErrorKind};
use faraday::workspace::Snapshot;
use proptest::prelude::*;
use serde_json::json;

use crate::support::{Project, assert_contains, assert_generated, read, repository, seeded};

fn load(project: &Project, yaml: impl AsRef<[u8]>) -> Result<Settings, Error> {
    project.write("faraday.yaml", yaml);
    let home = [("HOME".to_owned(), project.home().display().to_string())];
    Settings::load(None, Overrides::default(), Env::new(project.dir(), home))
}

fn config(yaml: impl AsRef<[u8]>) -> Config {
    load(&Project::new(), yaml).unwrap().config
}

#[track_caller]
fn refusal(yaml: &str) -> String {
    let error = load(&Project::new(), yaml).err().expect("the config was accepted");
    assert_eq!(error.kind, ErrorKind::Usage);
    error.with_remedy()
}

#[test]
fn a_mistake_is_named_with_its_line_and_the_nearest_valid_word() {
    let cases = [
        (
            "llm:\n  model: x\nexecution:\n  bakend: host\n",
            "faraday.yaml, line 4: execution.bakend: unknown key `bakend`\nhint: did you mean `backend`?",
        ),
        (
            "# note\nexecution:\n  backend: dokcer\n",
            "line 3: execution.backend: unknown value `dokcer` (did you mean `docker`?",
        ),
        (
            "batch:\n  prompts:\n    - one\n    - prompt: two\n      verfy: x\n",
            "line 5: batch.prompts[1].verfy: unknown key `verfy`\nhint: did you mean `verify`?",
        ),
        (
            "sandbox:\n  docker_memory: 4g\n",
            "line 2: sandbox.docker_memory: unknown key `docker_memory`\nhint: use execution.limits.memory",
        ),
        ("execution: {python_exec_timeout_sec: 5}\n", "hint: use execution.limits.timeout"),
        ("batch: {output_root: out}\n", "hint: use outputs.root"),
        ("sandbox: {allow_host_runtime: true}\n", "hint: remove it"),
        ("llm: {modal: x}\n", "did you mean `model`?"),
        ("batch: {enabled: yes}\n", "hint: write true or false"),
        ("budget: {tokens: 1e6}\n", "hint: write a whole number"),
        ("tool_modules: mine.py\n", "hint: write a list"),
        ("budget:\n  time: soon\n", "line 2: budget.time: `soon` is not a duration"),
        ("budget:\n  steps: 0\n", "line 2: budget.steps: invalid value"),
        ("budget: {usd: -1}\n", "budget.usd must be above zero"),
        ("execution:\n  limits: {memory: 8}\n", "`8` is not a memory size"),
        ("execution:\n  env: {PYTHON: 3.10}\n", "line 2: execution.env.PYTHON: put this number in quotes"),
        ("execution:\n  workspace: {mount_path: work}\n", "must be an absolute path"),
        ("llm:\n\tmodel: x\n", "faraday.yaml is not valid YAML"),
        ("llm: {model: a}\nllm: {model: b}\n", "duplicate entry with key \"llm\"\nhint: write that key once"),
        ("lm: {model: a}\n", "did you mean `llm`?"),
        ("llm: gpt-5\n", "expected keys with values\nhint: write it like {provider: openai, model: gpt-5}"),
        ("execution: {mounts: ['/data:/data']}\n", "hint: write it like {source: /data, target: /data}"),
        ("execution: {mount_path: /w}\n", "hint: use execution.workspace.mount_path"),
        ("outputs: {root: 'http://example.org/x'}\n", "neither a folder nor an s3://"),
        ("outputs: {root: 's3:/bucket/x'}\n", "outputs.root: `s3:/bucket/x` needs two slashes"),
        ("outputs: {root: $HOME/out}\n", "the path $HOME/out has a variable"),
        ("persistence: {sqlite_path: '/scratch/${USER}/history.db'}\n", "hint: write the path out"),
    ];
    for (yaml, expected) in cases {
        assert_contains(&refusal(yaml), expected);
    }
}

#[test]
fn the_originals_spelling_means_the_same() {
    let project = Project::new();
    let ours = "runtime: {backend: docker}\nexecution: {backend: docker, image: x, workspace: {mount_path: /w}}\n\
                persistence: {db_messages: false, atif_trajectory: false}\n";
    let theirs = "app: {mode: Docker}\nsandbox: {backend: HARBOR, docker_image: x, workspace: {container_path: /w}}\n\
                  storage: {save_messages: false, save_trajectory: false}\nfeatures: {modal: true}\n";
    let (ours, theirs) = (load(&project, ours).unwrap(), load(&project, theirs).unwrap());
    assert_eq!(theirs.config, ours.config);
    assert_eq!(ours.config.runtime.backend, AppRuntime::Docker);
    assert_eq!(theirs.notices, ["faraday.yaml: `features` is not needed, since every feature is built in"]);
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let plain = "llm:\n  model: ærø\nexecution:\n  backend: local\n";
    let utf16: Vec<u8> = format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let merged = "execution:\n  <<: {backend: Host}\nllm: {model: ærø, base_url: , price: ~}\nbudget:\n";
    for saved in [plain.into(), format!("\u{feff}{}", plain.replace('\n', "\r\n")).into_bytes(), utf16, merged.into()] {
        let config = config(saved);
        assert_eq!((config.llm.model_name(), config.execution.backend), ("ærø", Backend::Host));
    }
}

#[test]
fn durations_and_sizes_are_read_as_people_write_them() {
    for (text, seconds) in
        [("90", 90.0), ("0.5", 0.5), ("10m", 600.0), ("2h 30m", 9000.0), ("1d", 86400.0), ("5 MIN", 300.0)]
    {
        assert_eq!(text.parse::<Duration>().unwrap().0.as_secs_f64(), seconds, "{text}");
    }
    for (text, bytes) in [("8Gi", 8 << 30), ("512mi", 512 << 20), ("4g", 4_000_000_000), ("1.5 GiB", 3 << 29)] {
        assert_eq!(text.parse(), Ok(Memory(bytes)), "{text}");
    }
}

#[test]
fn the_starter_an_empty_file_and_no_file_all_mean_the_defaults() {
    let project = Project::new();
    let mut starter = load(&project, read(repository().join("configs/faraday.yaml"))).unwrap().config;
    assert_eq!(starter.llm.model.take().as_deref(), Some("gpt-5"));
    assert_eq!(load(&project, "# nothing\n").unwrap().config, starter);
    assert_eq!(starter.runtime.workspace.init_mode, InitMode::Copy);
    assert_eq!(starter.persistence.sqlite_path, project.home().join(".faraday/faraday.db"));
    std::fs::remove_file(project.path("faraday.yaml")).unwrap();
    assert_eq!(project.settings().config, starter);
}

#[test]
fn another_provider_gets_neither_the_key_nor_the_address_of_this_one() {
    let llm = config("llm: {provider: openai-compatible, model: a, base_url: 'http://lab/v1', api_key_env: LAB, price: {input: 1, output: 2}}").llm;
    let other = llm.with_model("anthropic:claude");
    assert_eq!(
        (other.provider, other.model_name(), other.base_url.as_ref(), other.api_key_env.as_ref()),
        (Provider::Anthropic, "claude", None, None)
    );
    let sibling = llm.with_model("llama3:8b");
    assert_eq!((sibling.model_name(), &sibling.base_url, sibling.price), ("llama3:8b", &llm.base_url, None));
    assert_eq!(llm.with_model("a"), llm);
}

#[test]
fn recorded_settings_come_back_with_their_secrets_but_only_to_their_owner() {
    let project = Project::new().config(json!({"execution": {"env": {"LAB_TOKEN": "abc", "THREADS": 2}}}));
    let mut settings = project.settings();
    settings.config.budget.time = Some(Duration::from_secs(90));
    let recorded = settings.record();
    assert_eq!(recorded.config["execution"]["env"], json!({"LAB_TOKEN": "[redacted]", "THREADS": "2"}));
    assert_eq!(recorded.recall(None, settings.env.clone()).unwrap().config, settings.config);

    let mut edited = recorded.clone();
    edited.config["llm"]["base_url"] = json!("http://127.0.0.1:9/v1");
    assert_eq!(edited.recall(None, settings.env.clone()).unwrap().config, project.settings().config);
    assert!(!recorded.is_own(&Project::new().settings().env));
}

#[test]
fn keys_in_addresses_arguments_and_variables_are_secrets_too() {
    let project = Project::new().env("LAB", "fifth-0123456789").config(json!({"mcp_servers": {
        "web": {"url": "http://localhost/mcp?searchApiKey=first-0123456789", "headers": {"Authorization": "Bearer ${LAB}"}},
        "local": {"command": "tool", "args": [
            "--api-key", "second-0123456789", "--token=third-0123456789", "Authorization: Bearer fourth-0123456789", "data.csv",
        ]},
    }}));
    let settings = project.settings();
    let recorded = settings.record();
    assert!(!recorded.config.to_string().contains("0123456789"), "{}", recorded.config);
    assert_eq!(recorded.config["mcp_servers"]["local"]["args"][4], "data.csv");
    assert_eq!(recorded.recall(None, settings.env.clone()).unwrap().config, settings.config);
    for place in ["first", "second", "third", "fourth", "fifth"] {
        let mut text = format!("{place}-0123456789");
        settings.secrets().scrub(&mut text);
        assert_eq!(text, "[redacted]");
    }
}

#[test]
fn a_question_with_an_address_in_it_is_no_secret() {
    let question = "Task: summarise https://example.org/compound?inchi_key=BSYNRYMUTXBXSQ-UHFFFAOYSA-N";
    let batch = json!({"prompts": [question, {"prompt": question}]});
    let settings = Project::new().config(json!({"query": question, "batch": batch})).settings();
    let mut asked = question.to_owned();
    settings.secrets().scrub(&mut asked);
    assert_eq!(asked, question);
    assert_eq!(settings.record().config.to_string().matches(question).count(), 3);
}

#[tokio::test]
async fn the_configs_prompts_stay_out_of_the_workspace_when_a_flag_replaces_them() {
    let project = Project::new().config(json!({"batch": {"prompts_file": "answers.csv"}}));
    project.write("answers.csv", "prompt,verify\n");
    project.write("data.csv", "a,b\n");
    let overrides = Overrides { batch_query: vec!["Another question".into()], ..Overrides::default() };
    let settings = Settings::load(None, overrides, project.settings().env).unwrap();
    let resumed = settings.record().recall(None, settings.env.clone()).unwrap();
    for settings in [settings, resumed] {
        let snapshot = Snapshot::take(&settings, &[]).await.unwrap();
        snapshot.ready().await.unwrap();
        assert_eq!(["data.csv", "answers.csv"].map(|name| snapshot.root().join(name).exists()), [true, false]);
    }
}

#[test]
fn the_committed_schema_is_current() {
    let schema = serde_json::to_string_pretty(&schemars::schema_for!(Config)).unwrap();
    assert_generated("configs/faraday.schema.json", &(schema + "\n"));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_text_is_a_config_or_a_usage_error(
        words in prop::collection::vec(
            prop::sample::select(&[
                "llm:", "execution:", "limits:", "batch:", "prompts:", "memory:", "timeout:", "\n", "\n  ", "\n    ", "- ",
                " ", "{", "}", "[", "]", "&a ", "*a", "<<: ", "1e400", "-1", "~", "!x ", "é", "'",
            ][..]),
            0..16,
        ),
    ) {
        let parsed = faraday::config::parse_yaml::<Option<Config>>(&words.concat(), "it", |_| {});
        prop_assert!(parsed.err().is_none_or(|error| error.kind == ErrorKind::Usage));
    }

    #[test]
    fn durations_and_sizes_are_read_as_they_are_written(millis in 1..10_000_000_000_u64, bytes in (16_u64 << 20)..(1 << 48)) {
        let duration = Duration(std::time::Duration::from_millis(millis));
        prop_assert_eq!(duration.to_string().parse(), Ok(duration));
        prop_assert_eq!(Memory(bytes).to_string().parse(), Ok(Memory(bytes)));
    }
}
