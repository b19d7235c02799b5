"""Imports the guest's modules from memory. Each is compiled only when it is first needed."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
else:
    ModuleSpec = type(sys.__spec__)

PACKAGE = "faraday_guest"


class Loader:
    def __init__(self, sources: "dict[str, str]") -> None:
        self.sources = sources

    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        if name.partition(".")[0] != PACKAGE:
            return None
        return ModuleSpec(name, self, is_package=name == PACKAGE)  # type: ignore[arg-type]

    def create_module(self, spec: "ModuleSpec") -> None:
        return None

    def exec_module(self, module: "ModuleType") -> None:
        name = module.__name__.partition(".")[2]
        if name:
            exec(compile(self.sources[name], "<faraday " + name + ">", "exec"), vars(module))
        else:
            vars(module)["SOURCES"] = self.sources


def install(sources: "dict[str, str]") -> None:
    sys.meta_path.insert(0, Loader(sources))
