"""The shapes of what a run reports. At run time they are plain dicts."""

from typing import Any, Literal, TypedDict


class _Common(TypedDict):
    content: str
    seq: int
    timestamp: str
    chat_id: str
    query_id: str


class TextEvent(_Common):
    type: Literal["thought", "feedback", "update", "warning", "error", "solution", "delta"]


class ToolPlanEvent(_Common):
    """A tool call is starting. `content` is its code, or else its arguments."""

    type: Literal["tool_plan"]
    tool_call_id: str
    tool_call_name: str
    display_tool_name: str
    tool_call_arguments: str


class ToolOutputEvent(_Common):
    """A tool call has finished. `added_files` are relative to the run folder."""

    type: Literal["tool_output"]
    tool_call_id: str
    has_error: bool
    added_files: list[str]


Event = TextEvent | ToolPlanEvent | ToolOutputEvent


class Usage(TypedDict):
    requests: int
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    cost_usd: float | None


class RunResult(TypedDict):
    """A run's `result.json`, and its `location`: the run folder, or its address in an object store."""

    location: str
    status: Literal["ok", "error", "limit", "interrupted"]
    solution: str | None
    error: str | None
    hint: str | None
    chat_id: str
    query_id: str
    usage: Usage
    duration_seconds: float
    trajectory_path: str | None
    outputs: list[str]
    changed_files: list[str]
    network: list[dict[str, Any]]
