"""What a later turn of one agent makes of added files, and of a sandbox that has failed."""

import os
import shutil
from pathlib import Path

import pytest
from support import call, python, results, say

from faraday import FaradayAgent, RunError


def test_a_missing_file_is_named_once_and_leaves_no_run(model):
    model.turns = [python("x = 42"), say("set"), python("x")]
    with FaradayAgent() as agent:
        agent.run_sync("set x")
        with pytest.raises(RunError, match="cannot add") as raised:
            agent.run_sync("read it", ["absent.csv"])
        assert (str(raised.value).count("absent.csv"), len(list(Path("run_outputs").glob("run_*")))) == (1, 1)
        assert agent.run_sync("use x") == "42"


def test_a_file_added_to_a_turn_without_code_outlives_the_sandbox(model, tmp_path):
    (tmp_path / "late.txt").write_text("kept")
    model.turns = [say("hello"), say("noted"), python("print(open('late.txt').read())")]
    with FaradayAgent() as agent:
        agent.run_sync("hello")
        agent.run_sync("keep this", [tmp_path / "late.txt"])
        agent.cleanup_sync()
        assert agent.run_sync("read it") == "kept"


def test_a_file_is_added_to_a_later_turn_with_no_sandbox_too(model, tmp_path):
    (tmp_path / "late.txt").write_text("aspirin melts at 136 C")
    model.turns = [say("hello"), call("search_workspace", query="aspirin")]
    with FaradayAgent(execution_backend="disabled") as agent:
        agent.run_sync("hello")
        assert "136" in agent.run_sync("look it up", [tmp_path / "late.txt"])


def test_a_sandbox_that_did_not_start_is_tried_again_by_the_next_turn(model, monkeypatch, tmp_path):
    working, broken = shutil.which("python3"), tmp_path / "python3"
    broken.write_text("#!/bin/sh\nexit 1\n")
    broken.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    # The first turn may end before or after its request.
    model.answer = lambda request: say("ran") if results(request)[-1:] == ["42"] else python("6 * 7")
    with FaradayAgent() as agent:
        with pytest.raises(RunError, match="did not start"):
            agent.run_sync("first")
        broken.write_text(f'#!/bin/sh\nexec {working} "$@"\n')
        assert agent.run_sync("again") == "ran"
