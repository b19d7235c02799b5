"""Runs a job through the SDK of faradayai, which finds the source and the image in faraday.yaml."""

import asyncio
import contextlib
import importlib
import json
import os
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor

# By name, because this repository has a package called faraday too.
FaradayAgent = importlib.import_module("faraday.faraday_agent").FaradayAgent


async def ask(prompt: str) -> str:
    agent = FaradayAgent(chat_id=uuid.uuid4().hex, query_id=uuid.uuid4().hex, max_total_steps=100, verbose=False)
    try:
        return "".join([event["content"] async for event in agent.run(prompt) if event.get("type") == "solution"])
    finally:
        await agent.cleanup()


def main(prompt: str, queries: int, at_once: int, **_: str) -> None:
    # Its model calls block the event loop, so threads are faster than tasks.
    with open(os.devnull, "w") as null, contextlib.redirect_stdout(null), ThreadPoolExecutor(at_once) as pool:
        answers = list(pool.map(lambda _: asyncio.run(ask(prompt)), range(queries)))
    print(json.dumps(answers), file=sys.__stdout__)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
