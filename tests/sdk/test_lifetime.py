"""Runs, follow-ups and clean-up, however the caller or the binary ends."""

import asyncio
import gc
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import events_of, is_running, python, results, say, spoken, wait_until

from faraday import CrashError, FaradayAgent, RunError


@pytest.fixture
def sleeper(model, tmp_path):
    """The model's first call sleeps. Returns a function that waits for that, and gives the process's id."""
    file = tmp_path / "pid"
    model.turns = [
        python(f"import os, time; print(os.getpid(), file=open('{file}', 'w'), flush=True); time.sleep(600)")
    ]

    def pid():
        wait_until("the call runs", lambda: file.exists() and file.read_text().endswith("\n"))
        return int(file.read_text())

    return pid


def test_events_are_plain_dicts_in_order(model):
    model.turns = [python("print('caf\xe9')")]
    events = [event for event in events_of(FaradayAgent()) if event["type"] not in ("warning", "update")]
    assert [event["type"] for event in events] == ["tool_plan", "tool_output", "solution"]
    assert (type(events[0]), events[1]["has_error"], events[2]["content"]) == (dict, False, "caf\xe9")


def test_a_second_run_is_a_follow_up_in_the_same_sandbox_even_from_another_loop(model):
    async def answer(prompt):
        return [event async for event in agent.run(prompt)][-1]["content"]

    model.turns = [python("x = 6"), say("set"), python("print(x * 7)")]
    with FaradayAgent() as agent:
        assert [asyncio.run(answer("set x")), asyncio.run(answer("use x"))] == ["set", "42"]
    assert [text for _, text in spoken(model.requests[-1])] == ["set x", "set", "use x"]


@pytest.mark.parametrize("restore", [True, False])
def test_a_run_after_cleanup_goes_on_in_a_new_sandbox(model, restore):
    model.turns = [
        python("open('agent_outputs/a', 'w').write('A')"),
        say("saved"),
        python("open('agent_outputs/a').read()"),
    ]
    agent = FaradayAgent(
        conversation_history=[{"role": "user", "content": "seed"}], restore_history_from_storage=restore
    )
    events_of(agent)
    assert events_of(agent)[-1]["content"] == "'A'"
    assert (len(results(model.requests[-1])), str(model.requests[-1]["input"]).count("seed")) == (2, 1)


def test_cleanup_is_safe_before_any_run_and_twice():
    async def main():
        await agent.cleanup()
        events = [event async for event in agent.run("a question")]
        await asyncio.gather(agent.cleanup(), agent.cleanup())
        await agent.cleanup()
        return events

    agent = FaradayAgent()
    assert asyncio.run(main())[-1]["type"] == "solution"


@pytest.mark.parametrize("how", ["break", "cancel", "cleanup"])
def test_work_in_flight_is_stopped_and_recorded(sleeper, how):
    async def consume():
        async for event in agent.run("sleep"):
            if how == "break" and event["type"] == "tool_plan":
                await asyncio.to_thread(sleeper)
                break

    async def main():
        task = asyncio.create_task(consume())
        await asyncio.to_thread(sleeper)
        if how == "cancel":
            task.cancel()
        if how != "cleanup":
            await asyncio.wait([task])
        await agent.cleanup()
        await asyncio.wait([task])

    agent = FaradayAgent()
    asyncio.run(main())
    assert agent.last_run["status"] == "interrupted"
    wait_until("the code has stopped", lambda: not is_running(sleeper()))


def test_the_agent_goes_on_after_a_break(model, sleeper):
    async def main():
        async with FaradayAgent() as agent:
            async for event in agent.run("sleep"):
                if event["type"] == "tool_plan":
                    break
            return [event async for event in agent.run("go on")]

    events = asyncio.run(main())
    assert events[-1]["content"].startswith("Interrupted")
    assert len({event["query_id"] for event in events}) == 1


def test_the_sandbox_ends_with_a_killed_python_whose_forked_child_lives_on(sleeper):
    program = """
import os, sys
from faraday import FaradayAgent
def fork(event):
    if event["type"] == "tool_plan" and os.fork() == 0:
        sys.stdin.read()
        os._exit(0)
FaradayAgent().run_sync("sleep", on_event=fork)
"""
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE) as process:
        sleeper()
        process.kill()
        wait_until("the code has stopped", lambda: not is_running(sleeper()))


def test_a_forgotten_agent_takes_its_sandbox_along(model):
    model.turns = [python("import os; os.getpid()")]
    pid = FaradayAgent().run_sync("a question")
    gc.collect()
    wait_until("the sandbox has ended", lambda: not is_running(pid))


def test_a_failed_run_yields_an_error_and_no_solution(model, monkeypatch):
    model.turns = [400, 400]
    events = events_of(agent := FaradayAgent())
    assert [event["type"] for event in events if event["type"] in ("error", "solution")] == ["error"]
    assert "on strike" in events[-1]["content"]
    with agent, pytest.raises(RunError, match="on strike"):
        agent.run_sync("again")

    monkeypatch.delenv("OPENAI_API_KEY")
    [event] = events_of(FaradayAgent())
    assert (event["type"], "OPENAI_API_KEY" in event["content"]) == ("error", True)


def test_a_killed_binary_raises_and_the_next_run_goes_on(model, sleeper):
    def kill(event):
        if event["type"] == "tool_plan":
            sleeper()
            os.kill(agent._bridge._process.pid, signal.SIGKILL)

    with FaradayAgent() as agent:
        with pytest.raises(CrashError, match="signal 9"):
            agent.run_sync("sleep", on_event=kill)
        assert agent.run_sync("go on").startswith("Interrupted")


def test_a_crash_raises_with_the_last_words(monkeypatch, tmp_path):
    agent, broken = FaradayAgent(), tmp_path / "broken"
    monkeypatch.setenv("FARADAY_BINARY", str(broken))
    with pytest.raises(CrashError, match="cannot start"):
        FaradayAgent()
    broken.write_text('#!/bin/sh\nprintf \'{"type": "ev\'; echo out of luck >&2; exit 101')
    broken.chmod(0o755)
    for attempt in [FaradayAgent, lambda: events_of(agent)]:
        with pytest.raises(CrashError, match="exit code 101\nout of luck"):
            attempt()


def test_megabytes_pass_both_ways(model):
    prompt, answer = "q" * 3_000_000, "\u00e5\u2028" * 1_500_000 + "."
    model.turns = [say(answer)]
    assert events_of(FaradayAgent(), prompt)[-1]["content"] == answer
    assert spoken(model.requests[0]) == [("user", prompt)]


def test_the_blocking_call_works_inside_a_running_loop_as_in_jupyter():
    async def cell():
        with FaradayAgent() as agent:
            return agent.run_sync("a question")

    assert asyncio.run(cell()) == "done"


def test_fifty_agents_run_at_once_in_one_loop(model):
    async def ask(number):
        async with FaradayAgent(execution_backend="disabled") as agent:
            return [event async for event in agent.run(f"number {number}")][-1]["content"]

    async def main():
        return await asyncio.gather(*map(ask, range(50)))

    def answer(request):
        wait_until("all have asked", lambda: len(model.requests) == 50)
        return say(spoken(request)[0][1])

    model.answer = answer
    assert asyncio.run(main()) == [f"number {number}" for number in range(50)]
    assert len(list(Path("run_outputs").glob("run_*"))) == 50


def test_last_run_is_never_that_of_the_run_before():
    seen = []
    with FaradayAgent() as agent:
        for prompt in ["first", "second"]:
            agent.run_sync(prompt, on_event=lambda event: seen.append((event, agent.last_run)))
            solution, last_run = seen[-1]
            assert last_run["query_id"] == solution["query_id"]
        with pytest.raises(RunError):
            agent.run_sync("third", ["absent.csv"])
        assert agent.last_run is None
