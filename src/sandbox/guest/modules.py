"""Lets cells import the workspace's own modules, as they now are, and packages that have just been installed."""

from __future__ import annotations

import os
import sys


class WorkspaceModules:
    def __init__(self, root: str) -> None:
        self._roots = (os.path.join(root, ""), os.path.join(os.path.realpath(root), ""))
        self._known = set(sys.modules)
        self._stamps: dict[str, tuple[int, int] | None] = {}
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

    def note_imports(self) -> None:
        if len(sys.modules) != len(self._known):
            names = set(sys.modules)
            self._stamps.update({name: stamp for name in names - self._known if (stamp := self._stamp(name))})
            self._known = names

    def refresh(self, names: list[str]) -> None:
        """Before an import statement: reloads the modules that were edited, then those it names, which may use them."""
        self.look_again()
        packages = {name.partition(".")[0] for name in names}
        if not any(name.partition(".")[0] in packages for name in self._stamps):
            return
        edited = [name for name, stamp in self._stamps.items() if self._stamp(name) not in (stamp, None)]
        if edited:
            import importlib

            named = [name for name in names if self._stamp(name)]
            for name in sorted(set(edited) - set(named), reverse=True) + named:
                importlib.reload(sys.modules[name])
                self._stamps[name] = self._stamp(name)

    def _stamp(self, name: str) -> tuple[int, int] | None:
        module = sys.modules.get(name)
        # Asking a lazy module for an attribute would load it.
        path = vars(module).get("__file__") if type(module) is type(sys) else None
        if not isinstance(path, str) or not path.startswith(self._roots) or "-packages/" in path:
            return None
        try:
            status = os.stat(path)
        except OSError:
            return None
        return status.st_mtime_ns, status.st_size
