"""Each kind of work through each interface, at a usual size and at ten times that."""

import json
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from harness import Bench, Figure, Outcome, Project, bash, execute, python, show
from harness.figure import TIMES

from .cluster import throwaway_namespace
from .sdk import sdk_env
from .service import TOKEN, install_definitions, serve

# Ten times the work, and a quarter more for the machine's noise.
MOST_GROWTH = 12.5
BUDGET = {"steps": 10_000}
CHAT = """
import json, sys
from faraday.faraday_agent import FaradayAgent

with FaradayAgent() as agent:
    for prompt in json.loads(sys.argv[1]):
        answer = agent.run_sync(prompt)
print(answer)
"""


@dataclass(frozen=True)
class Job:
    name: str
    usual: int
    prepare: Callable[[Bench, Path, int], list[str]]
    """Fills the workspace, and returns a chat's prompts. The last answer counts the work, as `SIZE done.`"""


def many_steps(bench: Bench, source: Path, steps: int) -> list[str]:
    step = python("n = globals().get('n', 0) + 1; print(*range(n, n + 100)); print(n, 'done.')")
    return [bench.model.prompt([step] * steps)]


def long_chat(bench: Bench, source: Path, turns: int) -> list[str]:
    save = "seq 2000 > agent_outputs/{}.txt; echo $(ls agent_outputs | wc -l) done."
    return [bench.model.prompt([bash("seq 1000"), bash(save.format(turn))]) for turn in range(turns)]


def many_outputs(bench: Bench, source: Path, files: int) -> list[str]:
    write = python(f"for n in range({files}): open(f'agent_outputs/pose-{{n}}.sdf', 'w').write(f'{{n}} C\\n' * 400)")
    return [bench.model.prompt([write, bash("echo $(ls agent_outputs | wc -l) done.")])]


def many_edits(bench: Bench, source: Path, files: int) -> list[str]:
    for number in range(files):
        folder = source / f"plates/{number // 96}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.csv").write_text(f"well,{number}\n" * 100)
    edit = python("import glob\nfor name in glob.glob('plates/*/*'): open(name, 'a').write('checked\\n')")
    return [bench.model.prompt([edit, bash("echo $(grep -rl checked plates | wc -l) done.")])]


def deep_tree(bench: Bench, source: Path, levels: int) -> list[str]:
    folder = source
    for level in range(levels):
        folder /= "d"
        folder.mkdir()
        for name in "abcde":
            (folder / f"{name}.txt").write_text(str(level))
    return [bench.model.prompt([bash("cp -r d agent_outputs; echo $(find agent_outputs -name d | wc -l) done.")])]


def slow_model(bench: Bench, source: Path, words: int) -> list[str]:
    return [bench.model.prompt([replace(python(f"print({words}, 'done.')"), slow_words=words)])]


JOBS = [
    Job("steps", 100, many_steps),
    Job("turns of a chat", 6, long_chat),
    Job("output files", 2_000, many_outputs),
    Job("edited files", 2_000, many_edits),
    Job("levels of folders", 30, deep_tree),
    Job("words at 1 ms each", 1_000, slow_model),
]
Interface = Callable[[Project, Sequence[str], str], Outcome]


def command_line(*flags: str) -> Interface:
    def ask(project: Project, prompts: Sequence[str], answer: str) -> Outcome:
        chat = ["run", *flags, "--chat-id", project.folder.parent.name]
        earlier = sum(project.run(*chat, prompt).seconds for prompt in prompts[:-1])
        last = project.run(*chat, prompts[-1], expect=answer, watch_memory=True)
        return Outcome(earlier + last.seconds, last.stdout, last.stderr, last.peak_mb)

    return ask


def sdk(project: Project, prompts: Sequence[str], answer: str) -> Outcome:
    return execute([sys.executable, "-c", CHAT, json.dumps(prompts)], project.folder, sdk_env(project), expect=answer)


def measure(bench: Bench, job: Job, size: int, project: Project, ask: Interface) -> dict[str, Outcome]:
    outcomes = {"": ask(project, job.prepare(bench, project.folder, size), f"{size} done.")}
    if ask is CLI:
        for command in ["show", "diff", "export -o ../run.html", "export -o ../run.ipynb", "replay", "apply"]:
            verb, *flags = command.split()
            outcomes[f", then `{command.replace('-o ../', '')}`"] = project.run(verb, "last", *flags, watch_memory=True)
    shutil.rmtree(project.folder)
    return outcomes


def growth(bench: Bench, interface: str, new_project: Callable[[], Project], ask: Interface) -> Iterator[Figure]:
    for job in JOBS:
        usual = bench.size(job.usual, 2)
        tenfold = bench.size(usual * 10, 4)
        small, large = (measure(bench, job, size, new_project(), ask) for size in [usual, tenfold])
        for then, outcome in large.items():
            factor = outcome.seconds / small[then].seconds
            memory = f", in {show(outcome.peak_mb, 'MB')}" if outcome.peak_mb else ""
            measured = f"{show(small[then].seconds, 's')}; {show(outcome.seconds, 's')}{memory}"
            name = f"{interface}: {usual:,} and {tenfold:,} {job.name}{then}"
            yield Figure.judged(name, measured, f"at most {MOST_GROWTH}{TIMES}", factor <= MOST_GROWTH)


CLI = command_line()


def run(bench: Bench) -> Iterator[Figure]:
    def local() -> Project:
        return bench.project(budget=BUDGET, execution={"image": bench.image})

    yield from growth(bench, "CLI", local, CLI)
    yield from growth(bench, "SDK", local, sdk)
    with throwaway_namespace(bench) as namespace:
        yield from growth(bench, "`--cluster`", lambda: namespace.project(budget=BUDGET), command_line("--cluster"))
        install_definitions(namespace)
        with serve(namespace, budget=BUDGET) as service:

            def client() -> Project:
                project = bench.project(budget=BUDGET)
                project.env["FARADAY_TOKEN"] = TOKEN
                return project

            yield from growth(bench, "Service", client, command_line("--server", f"http://{service.address}"))
            yield Figure("Service: the controller's peak memory through all of that", show(service.peak_mb(), "MB"))
