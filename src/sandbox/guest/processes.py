"""Starting the processes that run code, and ending them with all that they have started."""

from __future__ import annotations

import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal as signal
    from collections.abc import Callable, Collection
else:
    import _signal as signal

try:
    import resource
except ImportError:  # Debian's python3-minimal has none.
    resource = None  # type: ignore[assignment]

PR_SET_CHILD_SUBREAPER = 36
MEMORY_EVENTS = ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control")


def adopt_orphans() -> None:
    """Keeps daemons among our descendants, as they are for a container's first process."""
    if sys.platform == "linux" and os.getpid() != 1:
        try:
            import ctypes
        except ImportError:
            return
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def start(work: Callable[[], object], output: int, memory: int | None) -> int:
    """Forks a child that does `work` in a session of its own, and writes to `output`."""
    pid = os.fork()
    if pid:
        return pid
    try:
        os.setsid()
        os.dup2(output, 1)
        os.dup2(output, 2)
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        if resource:
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        try:
            # When memory runs out, the code is to go and not the supervisor.
            with open("/proc/self/oom_score_adj", "wb") as score:
                score.write(b"1000")
            if memory and resource:
                resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
        except (OSError, ValueError):
            pass
        work()
    except BaseException as error:
        os.write(2, f"{error}\n".encode(errors="replace"))
    finally:
        os._exit(127)


def become_bash(script: str, variables: dict[str, str]) -> None:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    for folder in [*variables.get("PATH", "").split(":"), "/bin"]:
        if os.path.isabs(folder) and os.access(folder + "/bash", os.X_OK):
            os.execve(folder + "/bash", ["bash", script], variables)
    raise FileNotFoundError("bash is not installed in this sandbox")


def existing() -> set[str]:
    """The names in /proc: a cheap record of which processes there are."""
    return set(os.listdir("/proc")) if sys.platform == "linux" else set()


def _living_descendants(spared: Collection[str], kernel: int | None) -> set[int]:
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, existing()):
        try:
            with open(f"/proc/{name}/stat", "rb") as file:
                fields = file.read().rpartition(b")")[2].split()
            state, parent, threads = fields[0], int(fields[1]), int(fields[17])
        except (OSError, IndexError):
            continue
        if (state != b"Z" or threads > 1) and (name not in spared or int(name) == kernel):
            children.setdefault(parent, []).append(int(name))
    found = [os.getpid()]
    for parent in found:
        found += children.pop(parent, [])
    return {pid for pid in found[1:] if pid != kernel}


def kill_descendants(spared: Collection[str] = (), kernel: int | None = None) -> bool:
    """Kills all but the kernel, and the `spared` with their children. Says whether they have all gone."""
    deadline = time.monotonic() + 20
    stopped: set[int] = set()
    while (living := _living_descendants(spared, kernel)) and time.monotonic() < deadline:
        # All are stopped before any is killed, or a fork bomb would fill each place as it came free.
        for pid in living - stopped or living:
            send(pid, signal.SIGKILL if living <= stopped else signal.SIGSTOP)
        stopped |= living
        time.sleep(0.001)
    return not living


def send(pid: int, number: int) -> bool:
    try:
        os.kill(pid, number)
    except OSError:
        return False
    return True


def reap() -> dict[int, int]:
    """The exit code of each child that has ended: minus the signal, if one killed it."""
    codes = {}
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            pid, status = ended
            codes[pid] = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
    except ChildProcessError:
        pass
    return codes


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    return f"was killed by signal {-code} ({signal.strsignal(-code)})"


def memory_kills() -> int:
    """How many processes this container has lost to its memory limit."""
    for path in MEMORY_EVENTS:
        try:
            with open(path, "rb") as file:
                return int(file.read().partition(b"oom_kill ")[2].split()[0])
        except (OSError, IndexError):
            continue
    return 0
