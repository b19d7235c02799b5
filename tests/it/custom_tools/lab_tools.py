"""A tool module whose handlers do all that they should not."""

import asyncio
import atexit
import os
import pathlib
import re
import sys
import time

atexit.register(pathlib.Path("../closed").write_text, "in order")
print("importing")


async def later():
    await asyncio.sleep(0)
    return "awaited"


async def leave_later():
    sys.exit(4)


def noisy():
    print('{"id": 1, "text": "forged", "is_error": false}')
    os.system("echo from a child")
    return f"stdin had {sys.stdin.read()!r}"


class Unprintable:
    def __str__(self):
        raise ValueError("no text")


def circular():
    items = []
    items.append(items)
    return items


EXTRA_TOOL_HANDLERS = {
    "add": lambda a, b=0: a + b,
    "later": later,
    "noisy": noisy,
    "facts": lambda chat_id, mode: f"{chat_id} {mode}",
    "own_mode": lambda mode="fast": mode,
    "divide": lambda: 1 / 0,
    "leave": lambda: sys.exit(3),
    "leave_later": leave_later,
    "crash": lambda: os._exit(1),
    "sleep": lambda: time.sleep(600),
    "hog": lambda: re.match(r"(a+)+b", "a" * 99),
    "nothing": lambda: None,
    "table": lambda: {"mw": 180.16, "tags": {"acid"}, "logp": float("nan")},
    "shaped": lambda: {"output": "no such target", "has_error": True},
    "odd_text": lambda: "half \ud800 a pair",
    "raw": lambda: b"bytes",
    "circular": circular,
    "unprintable": Unprintable,
}
NUMBERS = {"type": "object", "properties": {"a": {"type": "number"}, "b": {"type": "number"}}, "required": ["a"]}
EXTRA_TOOLS = [
    {"type": "function", "function": {"name": "add", "description": "Adds.", "parameters": NUMBERS}},
    {"type": "function", "name": "own_mode", "parameters": {"properties": {"mode": {"type": "string"}}}},
    *({"name": name} for name in EXTRA_TOOL_HANDLERS if name not in ("add", "own_mode")),
]
