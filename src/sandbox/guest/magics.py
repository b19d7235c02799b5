"""What IPython accepts and models write out of habit: `!command`, `%magic`, and a cell that is indented."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import textwrap

WITHOUT_EFFECT = {"matplotlib", "load_ext", "reload_ext", "autoreload", "config", "%time", "%capture"}
THIS_MODULE = f"__import__('sys').modules[{__name__!r}]"


def translate(code: str, line_number: int) -> str | None:
    """`code` with that line turned into Python, if it is one that we know."""
    if (dedented := textwrap.dedent(code)) != code and code.lstrip("\n").startswith((" ", "\t")):
        return dedented
    first, _, rest = code.lstrip().partition("\n")
    if first.strip() in ("%%bash", "%%sh"):
        return f"{THIS_MODULE}.shell({rest!r})"
    lines = code.split("\n")
    if not 0 < line_number <= len(lines):
        return None
    line = lines[line_number - 1]
    python = _translate_line(line.strip())
    if python is None:
        return None
    lines[line_number - 1] = line[: len(line) - len(line.lstrip())] + python
    return "\n".join(lines)


def _translate_line(line: str) -> str | None:
    if line.startswith("!"):
        return f"{THIS_MODULE}.escape({line[1:]!r}, {{**globals(), **locals()}})"
    if not line.startswith("%"):
        return None
    magic, _, argument = line[1:].partition(" ")
    if magic == "pip":
        return f"{THIS_MODULE}.shell({f'{sys.executable!r} -m pip {argument}'!r})"
    if magic in ("ls", "pwd", "cat", "mkdir"):
        return f"{THIS_MODULE}.shell({line[1:]!r})"
    if magic == "cd":
        return f"__import__('os').chdir({os.path.expanduser(argument.strip())!r})"
    if magic == "time":
        return argument.strip()
    return "pass" if magic in WITHOUT_EFFECT else None


def escape(command: str, variables: dict[str, object]) -> None:
    """`{name}` stands for Python's variable, and so does `$name` unless the command sets it."""
    named = {name: str(variables[name]) for name in re.findall(r"\$\{?(\w+)", command) if name in variables}
    shell(re.sub(r"(?<!\$)\{(\w+)\}", lambda match: str(variables.get(match[1], match[0])), command), named)


def shell(command: str, variables: dict[str, str] | None = None) -> None:
    code = subprocess.call(["bash", "-c", command], env={**os.environ, **(variables or {})})
    if code:
        print(f"[The command exited with code {code}.]")
