"""The command line: it parses, calls the public API and prints."""

import contextlib
import importlib
import io
import json
import os
import signal
import sys
import traceback
from collections.abc import Iterator, Sequence

from diastole.cli.parser import parse
from diastole.dsa.errors import MismatchError, UserError

EXIT_MISMATCH = 1
EXIT_USER = 2
EXIT_BUG = 70
"""Python's own status for a crash is 1, which scripts would take for a mismatch."""
EXIT_INTERRUPTED = 130
EXIT_BROKEN_PIPE = 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Units such as µJ, and users' names, may lie outside the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with _termination_as_interrupt():
            _run(sys.argv[1:] if argv is None else argv)
    except UserError as error:
        return _fail(f"error: {error}", EXIT_USER)
    except MismatchError as error:
        return _fail(f"mismatch: {error}", EXIT_MISMATCH)
    except KeyboardInterrupt as interrupt:
        notes = getattr(interrupt, "__notes__", [])
        return _fail(" ".join(["interrupted.", *notes]), EXIT_INTERRUPTED)
    except BrokenPipeError:
        # Python flushes stdout once more on exit, and would complain again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return EXIT_BROKEN_PIPE
    except MemoryError as error:
        cause = f" ({str(error).rstrip('.')})" if str(error) else ""
        way_out = "Use a smaller workload, or ask only for its timing, which holds no tensor."
        return _fail(f"error: this computer ran out of memory{cause}. {way_out}", EXIT_USER)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        return _fail(f"error: {place}{error.strerror or error}.", EXIT_USER)
    except Exception:
        traceback.print_exc()
        return _fail("internal error. This is a bug; please report the lines above.", EXIT_BUG)
    return 0


def _run(argv: Sequence[str]) -> None:
    arguments = parse(argv)
    from diastole.cli.terminal import Output, Status, print_parts

    module = importlib.import_module(f"{__name__}.{arguments.module}")
    with _stdout_to_stderr(), Status() as status:
        output: Output = getattr(module, arguments.command)(arguments, status)
    if arguments.json:
        print(json.dumps(output.json, allow_nan=False))
    else:
        print_parts(output.parts)
    sys.stdout.flush()
    if output.check:
        output.check()


def _fail(message: str, status: int) -> int:
    from diastole.cli.terminal import printable

    print(f"diastole: {printable(message)}", file=sys.stderr)
    return status


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Keep what a user's `.py` workload, a library or a child process prints out of the result."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


@contextlib.contextmanager
def _termination_as_interrupt() -> Iterator[None]:
    """Let SIGTERM unwind as Ctrl-C does, so that simulators and workers are stopped."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
