"""`extra_tools`, and tool modules under the SDK. tests/it/custom_tools has what the two share."""

import asyncio
import contextvars
import sys
import threading

import pytest
from support import call, events_of, results

from faraday import FaradayAgent

REQUEST = contextvars.ContextVar("request")


def agent_with(model, handlers, **arguments):
    model.turns = [call(name) for name in handlers]
    return FaradayAgent(extra_tools=[{"name": name} for name in handlers], extra_tool_handlers=handlers, **arguments)


def test_a_handler_gets_checked_arguments_as_keywords(model):
    parameters = {"type": "object", "properties": {"smiles": {"type": "string"}}, "required": ["smiles"]}
    spec = {"type": "function", "function": {"name": "weigh", "description": "Weighs.", "parameters": parameters}}
    model.turns = [call("weigh", smiles=5), call("weigh", smiles="CCO")]
    handlers = {"weigh": lambda *, smiles, chat_id: {smiles: chat_id}}
    events_of(FaradayAgent(chat_id="c", extra_tools=[spec], extra_tool_handlers=handlers))
    refusal, answer = results(model.requests[-1])
    assert ("do not fit the schema" in refusal, answer) == (True, '{"CCO": "c"}')


def test_async_handlers_run_in_the_caller_s_loop_and_sync_ones_leave_it_free(model):
    async def main():
        loop = asyncio.get_running_loop()
        REQUEST.set("r1")

        async def in_loop():
            return f"{asyncio.get_running_loop() is loop} {REQUEST.get()}"

        def blocking():
            return asyncio.run_coroutine_threadsafe(asyncio.sleep(0, REQUEST.get()), loop).result()

        async with agent_with(model, {"in_loop": in_loop, "blocking": blocking}) as agent:
            return [event["content"] async for event in agent.run("use them") if event["type"] == "tool_output"]

    assert asyncio.run(main()) == ["True r1", "r1"]


def test_an_error_is_a_failure_unless_it_is_a_measurement_s(model):
    errors = {"message": "no such target", "number": 0.05, "bars": [0.1, 0.2], "none": None}
    agent = agent_with(model, {name: lambda error=error: {"mean": 3, "error": error} for name, error in errors.items()})
    failures = [event["has_error"] for event in events_of(agent) if event["type"] == "tool_output"]
    assert failures == [True, False, False, False]


def test_the_blocking_call_runs_async_handlers_too(model):
    with agent_with(model, {"later": lambda: asyncio.sleep(0, "awaited")}) as agent:
        assert agent.run_sync("use it") == "awaited"


def test_a_handler_that_raises_prints_or_blocks_gives_a_result(model):
    release, cancelled = threading.Event(), []

    async def slow():
        try:
            await asyncio.sleep(600)
        finally:
            cancelled.append(len(model.requests))

    handlers = {"slow": slow, "stuck": release.wait, "leave": sys.exit, "divide": lambda: 1 / 0, "noisy": print}
    events = events_of(
        agent_with(model, handlers, config={"execution": {"backend": "disabled", "limits": {"timeout": 5}}})
    )
    release.set()
    assert [event["has_error"] for event in events if event["type"] == "tool_output"] == [True] * 4 + [False]
    causes = ["timeout", "timeout", "SystemExit", "ZeroDivisionError", "(no output)"]
    assert all(cause in result for cause, result in zip(causes, results(model.requests[-1]), strict=True))
    assert cancelled[0] < len(model.requests)


def test_tool_modules_run_in_this_interpreter_with_its_search_path(model, tmp_path, monkeypatch):
    source = "import sys\nEXTRA_TOOLS = [{'name': 'where'}]\nEXTRA_TOOL_HANDLERS = {'where': lambda: sys.executable}"
    (tmp_path / "beside_the_script.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    model.turns = [call("where")]
    agent = FaradayAgent(config={"tool_modules": ["beside_the_script"]}, execution_backend="disabled")
    assert events_of(agent)[-1]["content"] == sys.executable


@pytest.mark.needs_docker
def test_with_python_tools_the_loop_stays_on_the_host(model):
    events = events_of(agent_with(model, {"local": lambda: "here"}, app_runtime="docker", execution_backend="docker"))
    assert events[-1]["content"] == "here"
    assert any("runs on the host" in event["content"] for event in events)
