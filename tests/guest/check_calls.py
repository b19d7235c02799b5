"""Binds each call in the stand-in's log to the signature that the real modal package has, and prints their names."""

import inspect
import json
import sys
from pathlib import Path

import modal
import modal.io_streams

assert issubclass(modal.exception.AuthError, modal.exception.Error)
names = set()
for line in Path(sys.argv[1]).read_text().splitlines():
    name, arguments, options = json.loads(line)
    owner, method = name.split(".")
    real = getattr(modal.io_streams if owner == "StreamWriter" else modal, owner)
    inspect.signature(getattr(real, method)).bind(*arguments, **options)
    names.add(name)
print(*sorted(names))
