"""A scripted model that speaks OpenAI's Responses API, and small helpers."""

import asyncio
import json
import subprocess
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


def say(text):
    return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}


def call(name, **arguments):
    return {"type": "function_call", "call_id": uuid.uuid4().hex, "name": name, "arguments": json.dumps(arguments)}


def python(code):
    return call("execute_python_code", python_code=code)


def results(request):
    return [item["output"].strip() for item in request["input"] if item.get("type") == "function_call_output"]


def spoken(request):
    """The request's messages, as (role, text)."""
    return [(item["role"], _text(item["content"])) for item in request["input"] if "role" in item]


def _text(content):
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


class Model(ThreadingHTTPServer):
    """Plays `turns`, one for each request, and then asks `answer`. A number is an HTTP status."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests, self.turns = [], []
        self.answer = lambda request: say("".join(results(request)[-1:]) or "done")
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        model, request = self.server, json.loads(self.rfile.read(int(self.headers["content-length"])))
        model.requests.append(request)
        turn = model.turns.pop(0) if model.turns else model.answer(request)
        if isinstance(turn, int):
            status, kind, body = turn, "application/json", json.dumps({"error": {"message": "the model is on strike"}})
        else:
            event = {"type": "response.completed", "response": {"status": "completed", "output": [turn]}}
            status, kind, body = 200, "text/event-stream", f"data: {json.dumps(event)}\n\n"
        self.send_response(status)
        self.send_header("content-type", kind)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


def events_of(agent, prompt="a question", **options):
    """One whole run, in an event loop of its own, and the clean-up."""

    async def collect():
        async with agent:
            return [event async for event in agent.run(prompt, **options)]

    return asyncio.run(collect())


def artifact(agent, name):
    return json.loads(Path(agent.last_run["location"], "run_artifacts", name).read_text())


def wait_until(what, holds):
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.025)


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True, check=False).stdout
    return state.strip()[:1] not in ("", "Z")
