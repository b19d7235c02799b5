"""The programs and commands of the specification, run as they are typed there."""

import json
import re
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from support import events_of, python, results, say, spoken

SPEC = Path(__file__).resolve().parents[3] / "shared/spec"
FARADAY = str(Path(sys.executable).with_name("faraday"))
PRELUDE = "import asyncio, uuid\nfrom faraday.faraday_agent import FaradayAgent\n"

pytestmark = pytest.mark.needs_shared


def excerpts(page, pattern):
    found = re.findall(pattern, (SPEC / f"{page}.txt").read_text(), re.DOTALL | re.MULTILINE)
    assert found, pattern
    return found


def run_python(program):
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=900, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def whole_program(page):
    Path("faraday.yaml").unlink()
    return excerpts(page, r"^import asyncio$.*?^asyncio\.run\(main\(\)\)$")[0]


@pytest.mark.needs_docker
def test_the_quickstart(model):
    Path("notes.txt").write_text("a small repository")
    model.turns = [python("import os; print(os.getcwd(), open('notes.txt').read())")]
    assert run_python(whole_program("python-sdk")) == "/workspace a small repository\n"


@pytest.mark.needs_docker
def test_the_follow_up_program(model):
    first = "from rdkit import Chem; open('agent_outputs/n', 'w').write(Chem.CanonSmiles('OCC'))"
    model.turns = [python(first), say("first"), python("print(open('agent_outputs/n').read())")]
    assert run_python(whole_program("follow-up-conversations")) == "first\nCCO\n"
    assert "warfarin" in spoken(model.requests[-1])[0][1]
    assert results(model.requests[-1]) == ["3", "CCO"]


@pytest.mark.parametrize("page", ["python-sdk", "follow-up-conversations"])
def test_every_constructor_call(page, model, project):
    calls = excerpts(page, r"^(?:agent = )?(FaradayAgent\((?:\n.*?^\)|[^\n.]+\)|query_id[^\n]+\)))$")
    assert len(calls) == {"python-sdk": 13, "follow-up-conversations": 1}[page]
    for source in calls:
        names = {}
        exec(f"{PRELUDE}agent = {source.replace('/path/to/project', str(project))}", names)
        assert events_of(names["agent"])[-1]["type"] == "solution", source


def test_the_consumers(model):
    [keep, show] = excerpts(
        "python-sdk", r'^solution = ""$.*?, ""\)$|^async for event in agent.run\(prompt\):.*?"\)\)\n$'
    )
    body = textwrap.indent(f"{keep}\n{show}\nprint(solution)\nawait agent.cleanup()", "    ")
    model.turns = [say("first"), python("1"), say("second")]
    program = f"{PRELUDE}agent, prompt = FaradayAgent(), 'go on'\nasync def main():\n{body}\nasyncio.run(main())"
    assert run_python(program) == "tool: execute_python_code\nanswer: second\nfirst\n"


def test_the_commands(model):
    model.turns = [say("warfarin weighs 308")]
    subprocess.run([FARADAY, "--chat-id", "kept", "weigh warfarin"], check=True)
    [run] = Path("run_outputs").glob("run_*")
    for command in excerpts("follow-up-conversations", r"^faraday (--.*?aspirin\.\")$"):
        command = re.sub(r"run_<\S+?>/", f"{run.name}/", command).replace("<existing_chat_id>", "kept")
        subprocess.run(f"{shlex.quote(FARADAY)} {command}", shell=True, check=True)
        said = [text for _, text in spoken(model.requests[-1])]
        assert said == ["weigh warfarin", "warfarin weighs 308", "Now compare those results to aspirin."]
    assert len(model.requests) == 3


def test_a_trajectory_of_no_more_than_the_steps(model):
    [steps] = excerpts("follow-up-conversations", r'^  "steps": \[$.*^    }$')
    Path("t.json").write_text(json.dumps(json.loads(f"{{{steps}]}}")))
    subprocess.run([FARADAY, "--previous-context", "t.json", "go on"], check=True)
    assert [role for role, _ in spoken(model.requests[0])] == ["user", "assistant", "user"]
    assert spoken(model.requests[0])[0] == ("user", "hello")
