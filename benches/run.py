"""Runs the workloads in benches/workloads, and prints each figure beside its target as a Markdown table."""

import argparse
import importlib
import sys
import tempfile
import traceback
from pathlib import Path

from harness import REPOSITORY, Bench, Figure, Model, Unavailable

WORKLOADS = sorted(path.stem for path in (Path(__file__).parent / "workloads").glob("[!_]*.py"))


def measure(name: str, binary: Path, quick: bool) -> list[Figure]:
    figures: list[Figure] = []
    with tempfile.TemporaryDirectory(prefix="faraday-bench-") as folder, Model() as model:
        try:
            for figure in importlib.import_module(f"workloads.{name}").run(Bench(binary, quick, Path(folder), model)):
                print(f"{name}: {figure.name}: {figure.measured}", file=sys.stderr)
                figures.append(figure)
        except Unavailable as reason:
            figures.append(Figure(name, str(reason), "", "not run"))
        except Exception:
            traceback.print_exc()
            figures.append(Figure(name, "see the error above", "", "failed"))
    return figures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=REPOSITORY / "target/release/faraday")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, only to see that the workloads work")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(WORKLOADS)}; all by default")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(WORKLOADS):
        parser.error(f"there is no workload {', '.join(sorted(unknown))}; choose from {', '.join(WORKLOADS)}")
    if not arguments.binary.is_file():
        parser.error(f"{arguments.binary} is missing; run `cargo build --release`, or give --binary")

    binary = arguments.binary.resolve()
    figures = [figure for name in arguments.names or WORKLOADS for figure in measure(name, binary, arguments.quick)]
    print("| Workload | Measured | Target | Result |\n|---|---|---|---|")
    for figure in figures:
        print(f"| {figure.name} | {figure.measured} | {figure.target} | {figure.verdict} |")
    return int(any(figure.verdict == "failed" for figure in figures))


if __name__ == "__main__":
    sys.exit(main())
