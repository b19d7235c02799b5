"""Runs the user's tool handlers when the binary calls them.

The SDK imports this module. The binary also embeds it, and runs it as a program to serve `tool_modules`, so it
imports nothing else of the package and keeps to Python 3.8.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import json
import os
import sys
import threading

TYPE_CHECKING = False
if TYPE_CHECKING:
    import asyncio
    from collections.abc import Awaitable, Callable, Iterable, Mapping
    from concurrent.futures import Future
    from types import ModuleType
    from typing import Any

    Message = dict[str, Any]

_CHOOSING_LOOP = threading.Lock()


def encode(message: Message) -> bytes:
    """One line for the binary. Half a surrogate pair, which it would refuse, becomes a question mark."""
    text = json.dumps(message, ensure_ascii=False, allow_nan=False, default=_path_or_mapping)
    return text.encode(errors="replace") + b"\n"


def _path_or_mapping(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if hasattr(value, "items"):
        return dict(value.items())
    raise TypeError(f"expected text, numbers, paths, lists and dicts, not {type(value).__name__}")


class Tools:
    """Each call runs in a thread of its own, so that a handler that blocks holds up nothing else."""

    def __init__(self, specs: Iterable[Mapping[str, Any]], handlers: Mapping[str, Callable[..., object]]) -> None:
        if isinstance(specs, (str, dict)) or not hasattr(handlers, "items"):
            raise TypeError("the tool specs must be a list, and the handlers a dict from name to function")
        for name, handler in handlers.items():
            if not callable(handler):
                raise TypeError(f"the handler of {name!r} is not a function")
        self._specs, self._handlers = list(specs), dict(handlers)
        self._awaiting: dict[int, Future[object]] = {}
        self.adopt(None)

    def offer(self) -> Message:
        return {"specs": self._specs, "handlers": list(self._handlers)}

    def adopt(self, loop: asyncio.AbstractEventLoop | None) -> None:
        """From now on handlers see the caller's context variables, and async ones run in its loop, if it has one."""
        self._loop, self._context = loop, contextvars.copy_context()

    def receive(self, message: Message, send: Callable[[Message], None]) -> None:
        if message["type"] == "call":
            threading.Thread(target=self._context.copy().run, args=(self._answer, message, send), daemon=True).start()
        elif future := self._awaiting.get(message["id"]):
            future.cancel()

    def _answer(self, call: Message, send: Callable[[Message], None]) -> None:
        try:
            text, is_error = _read_result(self._run(call))
        except BaseException as error:  # A handler's sys.exit() is a result too.
            text, is_error = _describe(error), True
        send({"type": "answer", "id": call["id"], "text": text, "is_error": is_error})

    def _run(self, call: Message) -> object:
        import inspect

        handler = self._handlers[call["name"]]
        result = handler(**{**call["arguments"], **self._facts_wanted(call)})
        if not inspect.isawaitable(result):
            return result

        import asyncio

        with _CHOOSING_LOOP:
            loop = self._loop or _shared_loop()
        future = self._awaiting[call["id"]] = asyncio.run_coroutine_threadsafe(_without_exit(result), loop)
        try:
            return future.result()
        finally:
            del self._awaiting[call["id"]]

    def _facts_wanted(self, call: Message) -> Message:
        """`chat_id` and `mode`, for a handler with such a parameter that its spec does not offer to the model."""
        import inspect

        try:
            parameters = inspect.signature(self._handlers[call["name"]]).parameters
        except ValueError:  # Some built-in functions have no signature.
            return {}
        functions = (spec.get("function", spec) for spec in self._specs)
        schema = next(function for function in functions if function["name"] == call["name"]).get("parameters") or {}
        offered = schema.get("properties", {})
        return {name: fact for name, fact in call["run"].items() if name in parameters and name not in offered}


@functools.lru_cache(maxsize=None)
def _shared_loop() -> asyncio.AbstractEventLoop:
    """For async handlers whose caller has no loop. There is one, since handlers keep clients that are tied to it."""
    import asyncio

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


async def _without_exit(result: Awaitable[object]) -> object:
    try:
        return await result
    except SystemExit as error:  # It would end the event loop.
        raise RuntimeError(f"the handler called sys.exit({error.code!r})") from None


def _read_result(result: object) -> tuple[str, bool]:
    """The text for the model, and whether it reports a failure."""
    if not isinstance(result, dict):
        return _as_text(result), False
    # An `error` of numbers is a measurement's uncertainty.
    has_complaint = isinstance(result.get("error"), (str, bool, dict, BaseException)) and result["error"]
    is_error = bool(result.get("has_error") or has_complaint)
    rest = [key for key in result if key != "has_error"]
    return _as_text(result[rest[0]] if rest in (["output"], ["markdown_output"], ["error"]) else result), is_error


def _as_text(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, (dict, list, tuple)):
        with contextlib.suppress(TypeError, ValueError):
            return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None else str(value)


def _describe(error: BaseException) -> str:
    """The error, after those lines of its traceback that are the user's."""
    import traceback

    library = os.path.dirname(threading.__file__)
    machinery = (_describe.__code__.co_filename, "<frozen", f"{library}/concurrent/", f"{library}/importlib/")
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(machinery)]
    return "".join(traceback.format_list(frames[-5:]) + traceback.format_exception_only(type(error), error)).rstrip()


def _import(name: str) -> ModuleType:
    """A file that is named twice, in whatever way, is imported once."""
    import importlib.machinery
    import importlib.util

    is_path = name.endswith(".py") or os.sep in name
    path = os.path.expanduser(name) if is_path else getattr(importlib.util.find_spec(name), "origin", None) or name
    path = os.path.abspath(os.path.join(path, "__init__.py") if os.path.isdir(path) else path)
    for module in list(sys.modules.values()):
        if getattr(module, "__dict__", {}).get("__file__") == path:
            return module
    if not is_path:
        return importlib.import_module(name)
    # Like a script, it can import its neighbours. Its own name stays clear of every other module's.
    sys.path.append(os.path.dirname(path))
    label = f"faraday_tool_module_{len(sys.modules)}"
    loader = importlib.machinery.SourceFileLoader(label, path)
    spec = importlib.util.spec_from_file_location(label, path, loader=loader)
    assert spec is not None
    module = sys.modules[label] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def _load(names: list[str]) -> Tools:
    modules: list[ModuleType] = []
    specs: list[Mapping[str, Any]] = []
    handlers: dict[str, Callable[..., object]] = {}
    for name in names:
        try:
            module = _import(name)
            if not {"EXTRA_TOOLS", "EXTRA_TOOL_HANDLERS"} & set(dir(module)):
                raise ImportError("it has neither EXTRA_TOOLS nor EXTRA_TOOL_HANDLERS")
            if module in modules:
                continue
            found = Tools(getattr(module, "EXTRA_TOOLS", []), getattr(module, "EXTRA_TOOL_HANDLERS", {}))
            encode(found.offer())
            if clashes := handlers.keys() & found._handlers.keys():
                raise ImportError(f"two tools are named `{min(clashes)}`: an earlier module has one too")
        except BaseException as error:
            raise ImportError(f"{name}:\n{_describe(error)}") from None
        modules.append(module)
        specs += found._specs
        handlers.update(found._handlers)
    return Tools(specs, handlers)


def _serve_modules(names: list[str]) -> None:
    import queue
    import signal

    # The pipes are for the binary alone: handlers read nothing on stdin, and what they print goes to stderr.
    incoming, outgoing = open(os.dup(0), "rb"), open(os.dup(1), "wb")  # noqa: SIM115 (open until the end)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    inbox: queue.SimpleQueue[Message] = queue.SimpleQueue()
    sending = threading.Lock()

    def send(message: Message) -> None:
        with sending, contextlib.suppress(BrokenPipeError):
            outgoing.write(encode(message))
            outgoing.flush()

    def listen() -> None:
        with contextlib.suppress(ValueError):
            for line in incoming:
                inbox.put(json.loads(line))
        os.killpg(0, signal.SIGTERM)  # The binary is gone. It gave this process a group of its own.

    def leave(*_: object) -> None:
        """Lets the modules close their files, but not for long."""
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        signal.alarm(5)
        sys.exit()

    signal.signal(signal.SIGTERM, leave)
    threading.Thread(target=listen, daemon=True).start()
    sys.dont_write_bytecode = True
    sys.path[:] = [*json.loads(os.environ.get("FARADAY_PYTHON_PATH", "[]")), os.getcwd(), *sys.path]
    try:
        tools = _load(names)
    except ImportError as error:
        return send({"refusal": str(error)})
    send({"offer": tools.offer()})
    while True:
        tools.receive(inbox.get(), send)


if __name__ == "__main__":
    _serve_modules(sys.argv[1:])
