"""Faraday: an AI scientist that you can trust with your files."""

from faraday.errors import ConfigError, CrashError, FaradayError, RunError
from faraday.events import Event, RunResult
from faraday.faraday_agent import FaradayAgent

__all__ = ["ConfigError", "CrashError", "Event", "FaradayAgent", "FaradayError", "RunError", "RunResult"]
