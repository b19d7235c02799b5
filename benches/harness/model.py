"""An instant scripted model. It finds its place in a request by searching the bytes, so it costs almost nothing."""

from __future__ import annotations

import json
import re
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]
TASK = b"bench-task-"
WORD = b'data: {"type":"response.output_text.delta","delta":"word "}\n\n'
SUBMIT = "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"


@dataclass(frozen=True)
class Turn:
    tool: str
    arguments: Json
    slow_words: int = 0
    """Streamed before the call, one each millisecond."""


def call(tool: str, **arguments: object) -> Turn:
    return Turn(tool, arguments)


def python(code: str) -> Turn:
    return call("execute_python_code", python_code=code)


def bash(code: str) -> Turn:
    return call("execute_bash_code", bash_code=code)


class Model(ThreadingHTTPServer):
    """Speaks Responses to Faraday and the original, and Chat Completions to mini-swe-agent and Inspect."""

    request_queue_size = 1024

    def __init__(self, host: str = "127.0.0.1") -> None:
        super().__init__((host, 0), _Handler)
        self.url = f"http://{host}:{self.server_port}/v1"
        self.request_times: list[float] = []
        self._tasks: list[Sequence[Turn]] = []
        threading.Thread(target=self.serve_forever, args=[0.5], daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def prompt(self, turns: Sequence[Turn]) -> str:
        """A prompt at which the model makes these calls, one a step, and then answers with the last result.

        Any number of runs can use it at once, and words may be added to it.
        """
        self._tasks.append(turns)
        return f"Do {TASK.decode()}{len(self._tasks) - 1} now."

    def next_turn(self, request: bytes) -> tuple[str, Turn | None]:
        """The id and content of the next call. The ids of earlier calls say how far the run is."""
        self.request_times.append(time.perf_counter())
        task = _number_after(TASK, request)
        if task is None:
            return "call_none", None
        last_step = _number_after(f"call_{task}_".encode(), request)
        step = 0 if last_step is None else last_step + 1
        return f"call_{task}_{step}", self._tasks[task][step] if step < len(self._tasks[task]) else None


def _number_after(marker: bytes, request: bytes) -> int | None:
    position = request.rfind(marker)
    digits = re.compile(rb"\d+").match(request, position + len(marker))
    return int(digits[0]) if digits and position >= 0 else None


def _responses(request: bytes, call_id: str, turn: Turn | None) -> Json:
    item: Json
    if turn:
        item = {"type": "function_call", "call_id": call_id, "name": turn.tool, "arguments": json.dumps(turn.arguments)}
    else:
        results = [item["output"] for item in json.loads(request)["input"] if "output" in item]
        text = f"<solution>{results[-1] if results else 'Done.'}</solution>"
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
    usage = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
    return {"id": "resp", "object": "response", "status": "completed", "output": [item], "usage": usage}


def _chat(request: bytes, call_id: str, turn: Turn | None) -> Json:
    if turn:
        message = _bash_message(call_id, turn.arguments["bash_code"])
    else:
        result = json.loads(request)["messages"][-1]["content"]
        message = {"role": "assistant", "content": result}
        if SUBMIT.encode() in request:
            # mini-swe-agent takes an answer only from a command that prints this word.
            message = _bash_message(call_id, f"cat <<'END'\n{SUBMIT}\n{result}\nEND")
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
    return {"id": "chat", "model": "scripted", "choices": [choice], "usage": usage}


def _bash_message(call_id: str, command: str) -> Json:
    function = {"name": "bash", "arguments": json.dumps({"command": command})}
    return {"role": "assistant", "tool_calls": [{"id": call_id, "type": "function", "function": function}]}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Model

    def do_POST(self) -> None:
        request = self.rfile.read(int(self.headers["content-length"]))
        write = _responses if self.path.endswith("/responses") else _chat
        call_id, turn = self.server.next_turn(request)
        kind, body, words = "application/json", json.dumps(write(request, call_id, turn)), 0
        if b'"stream":true' in request[:1000]:
            kind, body = "text/event-stream", f'data: {{"type":"response.completed","response":{body}}}\n\n'
            words = turn.slow_words if turn else 0
        length = words * len(WORD) + len(body)
        self.wfile.write(f"HTTP/1.1 200 OK\r\ncontent-type: {kind}\r\ncontent-length: {length}\r\n\r\n".encode())
        start = time.perf_counter()
        for number in range(1, words + 1):
            time.sleep(max(0, start + number / 1000 - time.perf_counter()))
            self.wfile.write(WORD)
        self.wfile.write(body.encode())
