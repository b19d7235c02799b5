"""Given to `python3 -c`, on the user's machine: joins its stdin and stdout to a guest in a Modal sandbox.

`check` looks for the package and a token. `build REQUEST` prepares the image, and `run REQUEST` starts a sandbox.
"""

from __future__ import annotations

import json
import os
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

try:
    import modal
    import modal.config
except ImportError:
    sys.exit(f"the modal package is not installed for {sys.executable}\nhint: pip install modal (Python 3.11 or later)")

LONGEST_LIFE = 24 * 60 * 60
# Modal bills for what is requested or used, whichever is more.
REQUESTED_MIB = 256
REQUESTED_CPUS = 0.125


def build(request: dict[str, Any], app: Any) -> Any:
    """Modal keeps an image that it has built, and finds it again by its recipe."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if request["image"]:
            image = modal.Image.from_registry(request["image"]).entrypoint([])
        else:
            (folder / "Dockerfile").write_text(request["dockerfile"])
            (folder / "requirements.txt").write_text(request["requirements"])
            image = modal.Image.from_dockerfile(folder / "Dockerfile", context_dir=folder)
        if request["packages"]:
            image = image.pip_install(*request["packages"])
        return image.build(app)


def forward_input(process: Any) -> None:
    while data := os.read(0, 1 << 20):
        process.stdin.write(data)
        process.stdin.drain()


def forward_output(process: Any) -> None:
    for data in process.stdout:
        while data:
            data = data[os.write(1, data) :]


def run(request: dict[str, Any], app: Any) -> None:
    memory, cpus = request["memory_mib"], request["cpus"]
    sandbox = modal.Sandbox.create(
        *request["listener"],
        app=app,
        image=build(request, app),
        env=request["env"],
        tags=request["tags"],
        timeout=LONGEST_LIFE,
        memory=(min(REQUESTED_MIB, memory), memory),
        cpu=(min(REQUESTED_CPUS, cpus), cpus) if cpus else None,
        gpu=f"any:{request['gpus']}" if request["gpus"] else None,
        block_network=request["block_network"],
    )
    try:
        process = sandbox.exec(*request["relay"], text=False)
        has_ended = threading.Event()

        def until_it_ends(forward: Any) -> None:
            try:
                forward(process)
            except BrokenPipeError:
                pass
            except Exception as error:
                print(f"Modal: {error}", file=sys.stderr)
            has_ended.set()

        for forward in (forward_input, forward_output):
            threading.Thread(target=until_it_ends, args=(forward,), daemon=True).start()
        has_ended.wait()
    finally:
        sandbox.terminate()


def main(action: str, request: str = "") -> None:
    if not (modal.config.config["token_id"] and modal.config.config["token_secret"]):
        sys.exit("there is no Modal token\nhint: run `modal setup`, or set MODAL_TOKEN_ID and MODAL_TOKEN_SECRET")
    if action != "check":
        try:
            {"build": build, "run": run}[action](
                json.loads(request), modal.App.lookup("faraday", create_if_missing=True)
            )
        except modal.exception.Error as error:
            sys.exit(f"Modal: {error}")


main(*sys.argv[1:])
