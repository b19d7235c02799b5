"""`FaradayAgent`: one conversation, run by the `faraday` binary.

`asyncio` and `logging` are imported where they are used, since they take longer to import than all the rest.
"""

import contextlib
import json
import os
import queue
import sys
import threading
import weakref
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping, Sequence
from typing import Any, cast

from faraday._bridge import Bridge, Listener, Message, check
from faraday._tools import Tools, encode
from faraday.errors import FaradayError, RunError
from faraday.events import Event, RunResult

StrPath = str | os.PathLike[str]


class FaradayAgent:
    """An argument that is left out leaves the config's value in force. A wrong one raises here.

    Each run is a follow-up to those before it, in the same sandbox, until `cleanup`.
    """

    def __init__(
        self,
        model: str | None = None,
        mode: str = "dev",
        chat_id: str | None = None,
        query_id: str | None = None,
        conversation_history: Sequence[Mapping[str, Any]] | None = None,
        restore_history_from_storage: bool = True,
        execution_backend: str | None = None,
        app_runtime: str | None = None,
        workspace_source_root: StrPath | None = None,
        workspace_mount_path: str | None = None,
        max_total_steps: int | None = None,
        verbose: bool = True,
        debug_print: bool = False,
        extra_tools: Sequence[Mapping[str, Any]] | None = None,
        extra_tool_handlers: Mapping[str, Callable[..., object]] | None = None,
        *,
        config: StrPath | Mapping[str, Any] | None = None,
        previous_context: StrPath | None = None,
        server: str | None = None,
    ) -> None:
        self._tools = Tools(extra_tools or [], extra_tool_handlers or {})
        opening = {
            "config": config,
            "model": model,
            "mode": mode,
            "chat_id": chat_id,
            "query_id": query_id,
            "conversation_history": conversation_history,
            "restore_history_from_storage": restore_history_from_storage,
            "previous_context": previous_context,
            "execution_backend": execution_backend,
            "app_runtime": app_runtime,
            "workspace_source_root": workspace_source_root,
            "workspace_mount_path": workspace_mount_path,
            "max_total_steps": max_total_steps,
            "extra_tools": self._tools.offer(),
            "server": server,
        }
        self._cwd = os.getcwd()
        settled = check(opening, self._cwd)
        self.model: str = settled["model"]
        self.mode = mode
        self.chat_id: str = settled["chat_id"]
        self.query_id: str = settled["query_id"]
        """Of the latest run, or of the first if there has been none."""
        self.verbose, self.debug_print = verbose, debug_print
        # A copy, since the caller may go on appending to its history.
        self._opening: Message = json.loads(encode({**opening, "chat_id": self.chat_id, "is_unnamed": not chat_id}))
        self._next_query_id: str | None = self.query_id
        self._bridge: Bridge | None = None
        self._starting = threading.Lock()

    @property
    def last_run(self) -> RunResult | None:
        """How the latest run ended, and where it is. `None` if it could not start."""
        return cast(RunResult | None, self._bridge and self._bridge.last_run)

    async def run(
        self, task_string: str, user_added_files: Iterable[StrPath] | None = None
    ) -> AsyncGenerator[Event, None]:
        """Yields the run's events. The last is the `solution` or an `error`. Leaving early cancels the run."""
        import asyncio

        loop = asyncio.get_running_loop()
        inbox: asyncio.Queue[Message | FaradayError] = asyncio.Queue()

        def listener(message: Message | FaradayError) -> None:
            with contextlib.suppress(RuntimeError):  # The loop has been closed.
                loop.call_soon_threadsafe(inbox.put_nowait, message)

        self._tools.adopt(loop)
        cancel = self._ask(task_string, user_added_files, listener)
        try:
            while event := self._receive(await inbox.get()):
                yield event
        finally:
            cancel()

    def run_sync(
        self,
        task_string: str,
        user_added_files: Iterable[StrPath] | None = None,
        *,
        on_event: Callable[[Event], object] | None = None,
    ) -> str:
        """Blocks until the answer, and raises `RunError` if there is none. Works inside a running event loop too."""
        inbox: queue.SimpleQueue[Message | FaradayError] = queue.SimpleQueue()
        self._tools.adopt(None)
        cancel = self._ask(task_string, user_added_files, inbox.put)
        ending = {"error": "the run gave no answer"}
        try:
            while event := self._receive(inbox.get()):
                ending[event["type"]] = event["content"]
                if on_event:
                    on_event(event)
        finally:
            cancel()
        if "solution" not in ending:
            raise RunError(ending["error"])
        return ending["solution"]

    async def cleanup(self) -> None:
        """Stops a run in flight, waits until it is on record, and removes the sandbox. Safe at any time."""
        import asyncio

        if bridge := self._bridge:
            bridge.close()
            await asyncio.to_thread(bridge.wait)

    def cleanup_sync(self) -> None:
        if bridge := self._bridge:
            bridge.close()
            bridge.wait()

    async def __aenter__(self) -> "FaradayAgent":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.cleanup()

    def __enter__(self) -> "FaradayAgent":
        return self

    def __exit__(self, *_: object) -> None:
        self.cleanup_sync()

    def _ask(self, prompt: str, files: Iterable[StrPath] | None, listener: Listener) -> Callable[[], None]:
        if not isinstance(prompt, str):
            raise TypeError(f"task_string must be text, not {type(prompt).__name__}")
        files = [files] if isinstance(files, str | os.PathLike) else files or []
        paths = [os.path.abspath(os.path.expanduser(os.fsdecode(file))) for file in files]
        with self._starting:
            query_id, self._next_query_id = self._next_query_id, None
            return self._open_bridge().ask({"prompt": prompt, "files": paths, "query_id": query_id}, listener)

    def _open_bridge(self) -> Bridge:
        """After a clean-up or a crash, a new binary goes on from the last run's record."""
        if self._bridge and self._bridge.is_open:
            return self._bridge
        self.cleanup_sync()
        last_location = self._bridge.last_location if self._bridge else None
        self._bridge = Bridge(self._opening, self._cwd, self._tools, last_location)
        weakref.finalize(self, self._bridge.close)
        return self._bridge

    def _receive(self, message: Message | FaradayError) -> Event | None:
        """`None` at the end of the turn."""
        if isinstance(message, FaradayError):
            raise message
        if message["type"] == "done":
            return None
        event: Event = message["event"]
        self.query_id = event["query_id"]
        if self.debug_print:
            print(json.dumps(event, ensure_ascii=False), file=sys.stderr)
        if self.verbose and event["type"] != "delta":
            _log(event)
        return event


def _log(event: Event) -> None:
    import logging

    level = {"warning": logging.WARNING, "error": logging.ERROR}.get(event["type"], logging.INFO)
    logging.getLogger("faraday").log(level, "[%s] %s: %.2000s", event["query_id"], event["type"], event["content"])
