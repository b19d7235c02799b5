"""What the SDK raises."""


class FaradayError(Exception):
    """The base of the SDK's own errors."""


class ConfigError(FaradayError, ValueError):
    """An argument or the config is wrong."""


class RunError(FaradayError):
    """`run_sync` got no answer. `run` yields an `error` event instead."""


class CrashError(FaradayError, RuntimeError):
    """The `faraday` binary is missing, or it ended when it should not have."""
