"""Running tools so that none outlives the call that started it."""

import contextlib
import os
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil

from diastole.dsa.errors import UserError

Command = Sequence[str | Path]
_TAIL_LINES = 25


class ToolError(UserError):
    """An external tool failed. The message ends with what it printed."""


@contextlib.contextmanager
def started(command: Command, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """A process that is killed, with its descendants, if it is still running on the way out."""
    try:
        process = subprocess.Popen(command, **options)
    except OSError as error:
        raise ToolError(f"{command[0]}: cannot start: {error.strerror}.") from error
    with process:
        try:
            yield process
        finally:
            if process.poll() is None:
                with contextlib.suppress(psutil.NoSuchProcess):
                    root = psutil.Process(process.pid)
                    for each in (root, *root.children(recursive=True)):
                        with contextlib.suppress(psutil.NoSuchProcess):
                            each.kill()


def run_all(
    commands: Sequence[Command], folder: Path, jobs: int = 1, env: Mapping[str, str] | None = None
) -> None:
    """Run `commands` in `folder`, `jobs` at a time. The first to fail stops the others."""
    waiting = list(commands)
    running: list[tuple[subprocess.Popen[bytes], Command, Any]] = []
    with contextlib.ExitStack() as stack:
        while waiting or running:
            while waiting and len(running) < jobs:
                command, output = waiting.pop(0), stack.enter_context(tempfile.TemporaryFile())
                streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
                process = stack.enter_context(started(command, cwd=folder, env=env, **streams))
                running.append((process, command, output))
            time.sleep(0.02)
            for entry in [entry for entry in running if entry[0].poll() is not None]:
                running.remove(entry)
                process, command, output = entry
                if process.returncode:
                    output.seek(0)
                    raise ToolError(
                        f"{Path(command[0]).name} failed with status {process.returncode}:\n"
                        + tail(output.read().decode(errors="replace"))
                    )


def tail(text: str) -> str:
    """The end of a tool's output."""
    return "\n".join(line[:400] for line in text.strip().splitlines()[-_TAIL_LINES:])


def python_environment() -> dict[str, str]:
    """The environment in which a child imports our packages, but its own standard library."""
    standard = Path(sysconfig.get_path("stdlib"))
    own = (standard, standard / "lib-dynload")
    package_parent = Path(__file__).resolve().parents[3]
    paths = [path for path in sys.path if os.path.isabs(path) and Path(path) not in own]
    if str(package_parent) not in paths:
        paths.insert(0, str(package_parent))
    return {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}


def usable_cores() -> int:
    """The cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def free_memory_bytes() -> int:
    """Memory that new processes can take, within a container's limit if there is one."""
    free = int(psutil.virtual_memory().available)
    group = Path("/sys/fs/cgroup")
    with contextlib.suppress(OSError, ValueError, KeyError):
        usage = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
        free = min(free, int((group / "memory.max").read_text()) - int(usage["anon"]))
    return free
