"""Run an operator that is left to the host on LiteRT's reference kernels.

A kernel that fails one of its own checks aborts its process, so LiteRT runs in a child.
"""

import atexit
import importlib.util
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from diastole.compiler.host.ports import Array
from diastole.compiler.host.steps import Step
from diastole.dsa.errors import UserError, install_command

_ONE_REQUEST_AT_A_TIME = threading.Lock()


class CannotRunError(Exception):
    """LiteRT is missing, has no kernel for an operator, or fails on it."""


def run_step(step: Step, operands: list[Array], state: dict[str, list[Array]]) -> list[Array]:
    """The results of a host step of the kind `tflite`. Its variables are kept in `state`."""
    try:
        given = [*operands, *state.get(step.label, [])]
        found = run(step.data.tobytes(), step.attributes, given)
    except CannotRunError as error:
        raise UserError(
            f"{step.label}: {error}. The model can still be timed: ask for no output."
        ) from error
    state[step.label] = found[len(step.results) :]
    return found[: len(step.results)]


def run(contents: bytes, attributes: Mapping[str, Any], operands: list[Array]) -> list[Array]:
    """The results of a file's operator, and then its variables, which may follow `operands`."""
    if importlib.util.find_spec("ai_edge_litert") is None:
        raise CannotRunError(f"running it needs `{install_command('litert')}`")
    with _ONE_REQUEST_AT_A_TIME:
        child = _child(os.getpid())
        assert child.stdin is not None
        assert child.stdout is not None
        try:
            pickle.dump((contents, dict(attributes), operands), child.stdin)
            child.stdin.flush()
            reply: list[Array] | str = pickle.load(child.stdout)
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            status = _stop(child)
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            raise CannotRunError(f"LiteRT crashed on it ({cause})") from error
        except KeyboardInterrupt:
            # Its late reply would be taken for that of the next request.
            child.kill()
            _stop(child)
            raise
    if isinstance(reply, str):
        raise CannotRunError(f"LiteRT cannot run it: {reply}")
    return reply


@cache
def _child(parent_id: int) -> subprocess.Popen[bytes]:
    """The process that serves this one. A fork must not share it, hence `parent_id`."""
    command = [sys.executable, "-P", str(Path(__file__).with_name("litert_child.py"))]
    pipe = subprocess.PIPE
    child = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
    atexit.register(_stop, child)
    return child


def _stop(child: subprocess.Popen[bytes]) -> int:
    """Close the child's pipes, which ends it, and give its exit status."""
    _child.cache_clear()
    for pipe in filter(None, (child.stdin, child.stdout)):
        with suppress(OSError):
            pipe.close()
    return child.wait()
