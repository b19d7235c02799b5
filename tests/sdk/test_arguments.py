"""Each argument has its effect, and a wrong one raises in the constructor."""

import importlib.metadata
import json
import logging
import subprocess
import sys
from pathlib import Path

import pytest
from support import artifact, events_of, python, results, say, spoken

import faraday
from faraday import ConfigError, FaradayAgent

HOST = {"execution": {"backend": "host"}}
HISTORY = [{"role": "user", "content": "seeded question"}, {"role": "assistant", "content": "seeded answer"}]


def test_the_wheel_is_typed_and_stands_alone():
    assert Path(faraday.__file__).with_name("py.typed").exists()
    assert not importlib.metadata.requires("faraday")
    version = subprocess.check_output([Path(sys.executable).with_name("faraday"), "--version"], text=True)
    assert version.split() == ["faraday", importlib.metadata.version("faraday")]


def test_an_omitted_argument_leaves_the_yaml_in_force(model):
    Path("faraday.yaml").write_text(json.dumps({**HOST, "llm": {"model": "from-yaml"}, "budget": {"steps": 7}}))
    for arguments, expected in [({}, ["from-yaml", 7]), ({"model": "given", "max_total_steps": 3}, ["given", 3])]:
        events_of(agent := FaradayAgent(**arguments))
        assert [model.requests[-1]["model"], artifact(agent, "metadata.json")["max_steps"]] == expected


def test_an_unusable_history_stops_only_a_chat_that_was_named(tmp_path):
    (tmp_path / "notes.db").write_text("not a database, but someone's notes")
    config = {**HOST, "persistence": {"sqlite_path": tmp_path / "notes.db"}}
    events = events_of(FaradayAgent(config=config))
    assert events[-1]["type"] == "solution"
    assert [event["type"] for event in events if "cannot use the history" in event["content"]] == ["warning"]
    assert events_of(FaradayAgent(config=config, chat_id="named"))[-1]["type"] == "error"


def test_max_total_steps_ends_the_run(model):
    model.turns = [python("1"), python("2"), say("so far")]
    events = events_of(agent := FaradayAgent(max_total_steps=2))
    assert (events[-1]["content"], agent.last_run["status"]) == ("so far", "limit")


def test_config_is_a_path_or_a_dict(model, tmp_path):
    (tmp_path / "other.yaml").write_text("llm: {model: from-file}\nexecution: {backend: disabled}")
    events_of(FaradayAgent(config=tmp_path / "other.yaml"))
    events_of(FaradayAgent(config={**HOST, "llm": {"model": "from-dict"}, "outputs": {"root": tmp_path / "out"}}))
    assert [request["model"] for request in model.requests] == ["from-file", "from-dict"]
    assert len(list(tmp_path.glob("out/run_*"))) == 1


def test_ids_and_mode_are_recorded_and_the_query_id_serves_once():
    agent = FaradayAgent(chat_id="screen-1", query_id="first", mode="prod")
    assert {(event["chat_id"], event["query_id"]) for event in events_of(agent)} == {("screen-1", "first")}
    assert agent.last_run["location"].endswith("_screen-1_first")
    assert artifact(agent, "trajectory.json")["agent"]["extra"]["mode"] == "prod"
    assert events_of(agent)[-1]["query_id"] == agent.query_id != "first"


def test_the_source_root_and_added_files_reach_the_workspace(model, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a.txt").write_text("A")
    (tmp_path / "b.txt").write_text("B")
    model.turns = [python("print(open('a.txt').read() + open('b.txt').read())")]
    agent = FaradayAgent(workspace_source_root=tmp_path / "data", execution_backend="local")
    assert events_of(agent, user_added_files=["../b.txt"])[-1]["content"] == "AB"


def test_the_disabled_backend_offers_no_code_tools(model):
    events_of(FaradayAgent(execution_backend="disabled"))
    assert "execute_python_code" not in [tool["name"] for tool in model.requests[0]["tools"]]


@pytest.mark.needs_docker
@pytest.mark.parametrize("app_runtime", ["host", "docker"])
def test_the_mount_path_and_the_app_runtime(model, app_runtime):
    model.turns = [python("import os; print(os.getcwd())")]
    agent = FaradayAgent(execution_backend="harbor", workspace_mount_path="/lab", app_runtime=app_runtime)
    assert events_of(agent)[-1]["content"] == "/lab"
    assert artifact(agent, "metadata.json")["app_runtime"] == app_runtime


def test_verbose_logs_and_debug_print_prints_and_neither_on_stdout(capfd, caplog):
    caplog.set_level(logging.INFO, "faraday")
    events_of(FaradayAgent(verbose=False))
    assert (caplog.text, *capfd.readouterr()) == ("", "", "")
    events = events_of(FaradayAgent(debug_print=True))
    stdout, stderr = capfd.readouterr()
    assert (stdout, [json.loads(line) for line in stderr.splitlines()]) == ("", events)
    assert "solution: done" in caplog.text


@pytest.mark.parametrize(("restore", "stored"), [(False, []), (True, ["stored question", "done"])])
def test_seeded_history_comes_alone_or_after_the_stored_turns(model, restore, stored):
    events_of(FaradayAgent(chat_id="c"), "stored question")
    events_of(FaradayAgent(chat_id="c", conversation_history=HISTORY, restore_history_from_storage=restore), "new")
    assert [text for _, text in spoken(model.requests[-1])] == [*stored, "seeded question", "seeded answer", "new"]


def test_an_application_that_keeps_its_own_history_stores_each_turn_once(model):
    history = list(HISTORY)
    for question in ["one", "two"]:
        with FaradayAgent(chat_id="c", conversation_history=history, restore_history_from_storage=False) as agent:
            history += [
                {"role": "user", "content": question},
                {"role": "assistant", "content": agent.run_sync(question)},
            ]
    events_of(FaradayAgent(chat_id="c"), "three")
    assert spoken(model.requests[-1])[:-1] == [(message["role"], message["content"]) for message in history]


def test_history_may_have_parts_calls_and_system_messages(model):
    function = {"name": "weigh", "arguments": '{"name": "aspirin"}'}
    history = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "Weigh"}, {"type": "text", "text": "both."}]},
        {"role": "assistant", "content": None, "tool_calls": [{"id": "a", "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": "a", "content": "180"},
        {"type": "function_call", "call_id": "b", "name": "weigh", "arguments": {"name": "warfarin"}},
        {"type": "function_call_output", "call_id": "b", "output": {"mw": 308}},
        {"role": "assistant", "content": "Weighed."},
    ]
    events_of(FaradayAgent(conversation_history=history), "new")
    assert spoken(model.requests[0]) == [
        ("user", "Be brief.\n\nWeigh\nboth."),
        ("assistant", "Weighed."),
        ("user", "new"),
    ]
    assert results(model.requests[0]) == ["180", '{"mw":308}']


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"execution_backend": "dokcer"}, "execution_backend: unknown value `dokcer` .did you mean `docker`"),
        ({"app_runtime": "cloud"}, "app_runtime"),
        ({"max_total_steps": 0}, "max_total_steps"),
        ({"max_total_steps": "20"}, "max_total_steps"),
        ({"model": 5}, "model"),
        ({"chat_id": 5}, "chat_id"),
        ({"restore_history_from_storage": "no"}, "restore_history_from_storage"),
        ({"workspace_source_root": "absent"}, "absent is not a folder"),
        ({"workspace_mount_path": "relative"}, "absolute path"),
        ({"previous_context": "absent.json"}, "absent.json"),
        ({"config": "absent.yaml"}, "absent.yaml"),
        ({"config": 5}, "a path or a dict"),
        ({"config": {"lml": {}}}, "unknown key `lml`"),
        ({"conversation_history": "hello"}, "conversation_history"),
        ({"conversation_history": [*HISTORY, {"role": "bot", "content": "hi"}]}, r"history\[2\].*`bot`"),
        ({"conversation_history": [{"role": "user", "text": "hi"}]}, "content"),
        ({"conversation_history": [{"role": "tool", "tool_call_id": "x", "content": ""}]}, "no call `x`"),
        ({"server": "localhost"}, "URL"),
        ({"server": "http://localhost:1", "conversation_history": HISTORY}, "cannot be used with a server"),
        ({"extra_tools": [{"name": "dock"}]}, "`dock` has no handler"),
        ({"extra_tools": [{"name": "view_image"}], "extra_tool_handlers": {"view_image": id}}, "two tools are named"),
    ],
)
def test_a_wrong_value_raises(arguments, cause):
    with pytest.raises(ConfigError, match=cause):
        FaradayAgent(**arguments)
    assert not Path("run_outputs").exists()


@pytest.mark.parametrize(
    "arguments",
    [{"modle": "x"}, {"model": object()}, {"extra_tools": {"name": "f"}}, {"extra_tool_handlers": {"f": "text"}}],
)
def test_a_wrong_type_raises(arguments):
    with pytest.raises(TypeError):
        FaradayAgent(**arguments)
