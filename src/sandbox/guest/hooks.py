"""Adjusts libraries as they are imported, in the kernel and in every Python that code starts."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from typing import Any

# A library's module, and the function of ours that is given it.
ADJUSTMENTS = {
    "gzip": "dates.pin_gzip",
    "matplotlib.figure": "figures.watch_saving",
    "matplotlib.pyplot": "figures.replace_show",
    "matplotlib.backends.backend_svg": "dates.salt_svg",
    "openpyxl.writer.excel": "dates.pin_openpyxl",
    "xlsxwriter.core": "dates.pin_xlsxwriter",
    "zipfile": "dates.pin_zip",
}

_waiting: dict[str, list[Callable[[Any], object]]] = {}


class Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in _waiting:
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.loader:
            spec.loader = Loader(spec.loader)  # type: ignore[assignment]
        return spec


class Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        for action in _waiting.pop(module.__name__, []):
            try:
                action(module)
            except AttributeError:
                continue  # A version that we do not know is used as it is.


def after_import(name: str, action: Callable[[Any], object]) -> None:
    if name in sys.modules:
        action(sys.modules[name])
    else:
        _waiting.setdefault(name, []).append(action)


def _lazily(adjustment: str) -> Callable[[Any], object]:
    ours, function = adjustment.split(".")
    return lambda module: getattr(__import__(ours, globals(), level=1), function)(module)


def install() -> None:
    sys.meta_path.insert(0, Finder())
    for name, adjustment in ADJUSTMENTS.items():
        after_import(name, _lazily(adjustment))


def start_script(sitecustomize: str) -> None:
    """Runs as `sitecustomize`, and then makes way for the image's own."""
    install()
    sys.path[:] = [path for path in sys.path if path != os.path.dirname(sitecustomize)]
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError:
        sys.modules["sitecustomize"] = ours
