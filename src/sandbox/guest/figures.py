"""Puts every figure among the outputs, once, without overwriting another."""

from __future__ import annotations

import atexit
import functools
import io
import itertools
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

SAVED = "_faraday_saved"
OUTPUTS = os.environ.get("FARADAY_OUTPUTS", "agent_outputs")

# Files that code has saved outside the outputs during this call, and the copy that each has been given, with its stamp.
_strays: dict[str, None] = {}
_copies: dict[str, tuple[str, object]] = {}
_last_shown: list[Any] = []


def watch_saving(module: Any) -> None:
    init, savefig, clear = module.Figure.__init__, module.Figure.savefig, module.Figure.clear

    @functools.wraps(init)
    def watched_init(figure: Any, *arguments: Any, **options: Any) -> None:
        _last_shown.clear()
        init(figure, *arguments, **options)

    @functools.wraps(savefig)
    def watched_savefig(figure: Any, fname: Any, *arguments: Any, **options: Any) -> None:
        is_saved = _is_saved(figure) or not isinstance(fname, io.BytesIO)
        savefig(figure, fname, *arguments, **options)
        setattr(figure, SAVED, is_saved)
        figure.stale = False
        if isinstance(fname, (str, os.PathLike)):
            path = os.path.realpath(fname)
            if not os.path.exists(path):
                path += "." + sys.modules["matplotlib"].rcParams["savefig.format"]
            if not path.startswith(os.path.join(os.path.realpath(OUTPUTS), "")):
                _strays[path] = None

    @functools.wraps(clear)
    def watched_clear(figure: Any, *arguments: Any, **options: Any) -> None:
        setattr(figure, SAVED, False)
        clear(figure, *arguments, **options)

    module.Figure.__init__, module.Figure.savefig, module.Figure.clear = watched_init, watched_savefig, watched_clear
    module.Figure.show = lambda figure, *arguments, **options: _keep(figure)
    atexit.register(finish)


def replace_show(pyplot: Any) -> None:
    savefig = pyplot.savefig

    @functools.wraps(pyplot.show)
    def show(*arguments: Any, **options: Any) -> None:
        _keep_open_figures()

    @functools.wraps(savefig)
    def savefig_after_show(*arguments: Any, **options: Any) -> None:
        # Showing closes a figure, and the file would be blank.
        (_last_shown[0].savefig if _last_shown and not pyplot.get_fignums() else savefig)(*arguments, **options)

    pyplot.show, pyplot.savefig = show, savefig_after_show


def display(value: Any) -> bool:
    """Saves `value` if it is a picture."""
    module = sys.modules.get("matplotlib.figure")
    if module and isinstance(value, module.Figure):
        _keep(value)
        return True
    png = value._repr_png_() if hasattr(type(value), "_repr_png_") else None
    if isinstance(png, bytes):
        _add(_figure_names(), png)
    return isinstance(png, bytes)


def finish() -> None:
    """Ends a cell or a script."""
    while _strays:
        path = next(iter(_strays))
        del _strays[path]
        if os.path.isfile(path):
            _copy(path)
    _keep_open_figures()


def _keep_open_figures() -> None:
    pyplot = sys.modules.get("matplotlib.pyplot")
    if pyplot is None or not pyplot.get_fignums():
        return
    _last_shown[:] = [pyplot.gcf()]
    errors = []
    for figure in [pyplot.figure(number) for number in pyplot.get_fignums()]:
        try:
            _keep(figure)
        except Exception as error:
            errors.append(error)
        pyplot.close(figure)
        # A later cell may change it and show it again.
        setattr(figure, SAVED, False)
    if errors:
        raise errors[0]


def _is_saved(figure: Any) -> bool:
    """As it now is: matplotlib makes a figure stale when anything in it changes."""
    return getattr(figure, SAVED, False) and not figure.stale


def _keep(figure: Any) -> None:
    # A new figure's only child is its background.
    if not _is_saved(figure) and len(figure.get_children()) > 1:
        png = io.BytesIO()
        figure.savefig(png, format="png", dpi=150, bbox_inches="tight")
        setattr(figure, SAVED, True)
        _add(_figure_names(), png.getvalue())


def _figure_names() -> Iterator[str]:
    return (f"figure_{number}.png" for number in itertools.count(1))


def _copy(path: str) -> None:
    with open(path, "rb") as file:
        content = file.read()
    if path in _copies:
        earlier, stamp = _copies.pop(path)
        # What code has since written under that name is a deliverable.
        if os.path.isfile(earlier) and _stamp(earlier) == stamp:
            os.unlink(earlier)
    stem, extension = os.path.splitext(os.path.basename(path))
    names = (f"{stem}_{number}{extension}" if number > 1 else stem + extension for number in itertools.count(1))
    if copy := _add(names, content):
        _copies[path] = copy, _stamp(copy)


def _stamp(path: str) -> object:
    with open(path, "rb") as file:
        return os.path.getmtime(path), hash(file.read())


def _add(names: Iterator[str], content: bytes) -> str | None:
    """Writes under the first free name, unless one on the way has this very content."""
    os.makedirs(OUTPUTS, exist_ok=True)
    while True:
        path = os.path.join(OUTPUTS, next(names))
        try:
            with open(path, "xb") as file:
                file.write(content)
        except FileExistsError:
            if _holds(path, content):
                return None
        else:
            print(f"[Figure saved as agent_outputs/{os.path.basename(path)}]")
            return path


def _holds(path: str, content: bytes) -> bool:
    if not os.path.isfile(path) or os.path.getsize(path) != len(content):
        return False
    with open(path, "rb") as file:
        return file.read() == content
