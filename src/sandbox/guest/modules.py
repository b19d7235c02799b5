"""Lets cells import the workspace's own modules, as they now are, and packages that have just been installed."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType


class WorkspaceModules:
    def __init__(self, root: str) -> None:
        self._roots = (os.path.join(root, ""), os.path.join(os.path.realpath(root), ""))
        self._known = set(sys.modules)
        self._stamps: dict[str, tuple[int, int] | None] = {}
        self._outdated: set[str] = set()
        self._aside: dict[str, ModuleType] = {}
        # After the standard library, so that a random.py in the workspace breaks nothing.
        installed = [index for index, path in enumerate(sys.path) if path.endswith("-packages")]
        standard = sys.path.index(os.path.dirname(os.__file__))
        position = next((index for index in installed if index > standard), len(sys.path))
        version = "python{}.{}".format(*sys.version_info)
        user_packages = os.path.expanduser(f"~/.local/lib/{version}/site-packages")
        sys.path[position:position] = ["", root, user_packages]

    def look_again(self) -> None:
        """Python remembers what folders held, and which did not exist."""
        for path, finder in list(sys.path_importer_cache.items()):
            if finder is None or os.path.join(path, "").startswith(self._roots):
                del sys.path_importer_cache[path]

    def before_import(self, names: list[str]) -> None:
        """Sets outdated modules aside, so that Python loads afresh those that the statement needs, and no others."""
        self.look_again()
        packages = {_package(name) for name in self._stamps}
        if all(name in sys.modules and _package(name) not in packages for name in names):
            return
        self._notice_edits()
        self._aside = {name: sys.modules.pop(name) for name in self._outdated if name in sys.modules}
        for name, module in self._aside.items():
            parent, _, child = name.rpartition(".")
            if parent in sys.modules and vars(sys.modules[parent]).get(child) is module:
                del vars(sys.modules[parent])[child]

    def after_statement(self, variables: dict[str, object]) -> None:
        if self._aside:
            self._put_back(variables)
        if len(sys.modules) != len(self._known):
            names = set(sys.modules)
            self._stamps.update({name: stamp for name in names - self._known if (stamp := self._stamp(name))})
            self._known = names

    def _put_back(self, variables: dict[str, object]) -> None:
        """What was not loaded afresh returns, still outdated: `pickle` and `importlib.reload` look for it."""
        aside, self._aside = self._aside, {}
        for name, old in aside.items():
            new = sys.modules.setdefault(name, old)
            if new is not old:
                self._outdated.remove(name)
                self._stamps[name] = self._stamp(name)
                variables.update({variable: new for variable, value in variables.items() if value is old})
        for name, module in list(sys.modules.items()):
            parent, _, child = name.rpartition(".")
            if (name in aside or parent in aside) and parent in sys.modules:
                vars(sys.modules[parent]).setdefault(child, module)

    def _notice_edits(self) -> None:
        """An edit outdates its package, and all that import from it. Other modules keep their state."""
        stamps = {name: self._stamp(name) for name in self._stamps if name in sys.modules}
        edited = {name for name, stamp in stamps.items() if stamp != self._stamps[name]}
        if not edited:
            return
        self._stamps.update(stamps)
        uses = {name: _imported_words(name) | {_package(name)} for name in stamps if stamps[name] or name in edited}
        reached = edited
        while reached:
            self._outdated |= reached
            changed = {word for name in reached for word in (_package(name), name.rpartition(".")[2])}
            reached = {name for name, words in uses.items() if words & changed}
            uses = {name: words for name, words in uses.items() if name not in reached}

    def _stamp(self, name: str) -> tuple[int, int] | None:
        module = sys.modules.get(name)
        # Asking a lazy module for an attribute would load it.
        path = vars(module).get("__file__") if type(module) is type(sys) else None
        if not isinstance(path, str) or not path.startswith(self._roots) or "-packages/" in path:
            return None
        if not path.endswith(".py"):
            return None  # A process cannot load a compiled extension twice.
        try:
            status = os.stat(path)
        except OSError:
            return None
        return status.st_mtime_ns, status.st_size


def _package(name: str) -> str:
    return name.partition(".")[0]


def _imported_words(name: str) -> set[str]:
    """Every word on a module's lines that import, by a statement or by a function."""
    import re

    try:
        with open(vars(sys.modules[name]).get("__file__") or "", encoding="utf-8", errors="replace") as file:
            lines = file.read().replace("\\\n", " ").split("\n")
    except OSError:
        return set()
    return {word for line in lines if "import" in line for word in re.findall(r"\w+", line)}
