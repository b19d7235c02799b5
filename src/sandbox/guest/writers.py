"""Flushes the files that code has left open, wherever it holds them. They would be saved short."""

from __future__ import annotations

import fcntl
import gc
import io
import os
import sys
import weakref

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

STREAMS = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
MOLECULE_WRITERS = ("SDWriter", "SmilesWriter", "PDBWriter", "TDTWriter")

# What the last call left open, and the writers that were flushed then.
_files: dict[int, int] = {}
_writers: list[weakref.ref[Any]] = []


def flush(open_files: dict[int, int], variables: dict[str, object]) -> None:
    """Looking through all objects is slow, so it is done only when a file may have been opened since the last call."""
    files = {descriptor: inode for descriptor, inode in open_files.items() if _is_writable(descriptor)}
    known = [writer() for writer in _writers]
    flushed = _flush_among([*known, *variables.values()], files)
    # A file that is closed and opened again can have the same descriptor.
    has_lost_one = any(id(writer) not in flushed for writer in known)
    if files and (has_lost_one or files.items() - _files.items()):
        flushed = _flush_among(gc.get_objects(), files)
    _writers[:] = map(weakref.ref, flushed.values())
    _files.clear()
    _files.update(files)


def _is_writable(descriptor: int) -> bool:
    try:
        return bool(fcntl.fcntl(descriptor, fcntl.F_GETFL) & (os.O_WRONLY | os.O_RDWR))
    except OSError:
        return False  # A thread has closed it.


def _flush_among(values: list[Any], files: dict[int, int]) -> dict[int, Any]:
    """Returns, by their ids, those that are open writers."""
    formats = sys.modules.get("rdkit.Chem.rdmolfiles")
    kinds = {*map(id, STREAMS), *(id(getattr(formats, name, None)) for name in MOLECULE_WRITERS)}
    found = [value for value in values if id(type(value)) in kinds]
    # Molecules first, as their writer may write to a stream.
    flushed = [writer for writer in found if type(writer) not in STREAMS and _flush_molecules(writer)]
    flushed += [stream for stream in found if type(stream) in STREAMS and _flush_stream(stream, files)]
    return {id(writer): writer for writer in flushed}


def _flush_stream(stream: Any, files: dict[int, int]) -> bool:
    try:
        # Flushing a pipe could wait for ever.
        if stream.fileno() not in files:
            return False
        stream.flush()
    except (ValueError, AttributeError):
        return False  # It is closed, or no file.
    return True


def _flush_molecules(writer: Any) -> bool:
    if hasattr(writer, "_faraday_closed"):
        return False
    # Only trying tells whether it is closed, and RDKit would log that at length.
    silence = sys.modules["rdkit.rdBase"].BlockLogs()
    try:
        writer.flush()
    except (RuntimeError, ValueError):
        writer._faraday_closed = True
        return False
    finally:
        del silence
    return True
