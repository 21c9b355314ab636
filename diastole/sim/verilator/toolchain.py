"""Finding Verilator, a C++ compiler and libpython, and installing those that are missing."""

import functools
import importlib.metadata
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from diastole.dsa.errors import UserError
from diastole.sim.verilator import conda
from diastole.sim.verilator.cache import Log, cache_folder, is_complete

OLDEST_VERILATOR = "5.036"
"""What cocotb needs."""
_PACKAGES = (f"verilator >={OLDEST_VERILATOR},<6", "cxx-compiler", "zlib", "lz4-c")
"""Verilator's package brings a compiler on some platforms only."""
_CONDA_COMPILERS = ("*-conda-*-g++", "*-apple-darwin*-clang++")
_INSTALLED_GB = 1.3
_STANDARDS = (("-std=gnu++17", "-fcoroutines"), ("-std=gnu++20",))
"""The testbench's clock needs coroutines. The first spelling compiles faster."""
_WITHOUT_RTL = "The model engine (--engine model, and --verify 0 in a search) needs none of this."
_WAY_OUT = (
    f"Put Verilator {OLDEST_VERILATOR} or later and g++ 10 or later on the PATH, for example with "
    f"`conda install -c conda-forge verilator`, or try again online. {_WITHOUT_RTL}"
)


@dataclass(frozen=True)
class Toolchain:
    """What builds a simulator."""

    verilator: Path
    version: str
    root: Path
    """Verilator's own folder, which holds `include`."""
    compiler: tuple[str, ...]
    """The C++ compiler and the flags that choose its language standard."""
    compiler_version: str

    @property
    def prefix(self) -> Path:
        """The installation that Verilator is part of."""
        return self.verilator.parents[1]

    def environment(self) -> dict[str, str]:
        """The environment to run these tools in."""
        return {name: value for name, value in os.environ.items() if name != "VERILATOR_ROOT"} | (
            {"VERILATOR_ROOT": str(self.root)} if self.verilator.name == "verilator_bin" else {}
        )


@dataclass(frozen=True)
class EmbeddedPython:
    """The Python that cocotb runs inside the simulator."""

    library: Path
    executable: Path


@dataclass(frozen=True)
class Finding:
    """One line of `diastole doctor`."""

    name: str
    ok: bool
    detail: str


def find() -> Toolchain | None:
    """The first suitable tools on the PATH, or else those installed in the cache earlier."""
    installed = _installation()
    return _find(
        os.environ.get("PATH", ""),
        os.environ.get("CXX", ""),
        installed if is_complete(installed) else None,
    )


def require(log: Log) -> Toolchain:
    """Suitable tools, which are installed into the cache first if there are none."""
    if found := find():
        return found
    what = f"Verilator and a C++ compiler (about {_INSTALLED_GB} GB on disk)"
    conda.install(_installation(), _PACKAGES, what, _WAY_OUT, log)
    if found := find():
        return found
    raise UserError(f"The Verilator in {_installation()} does not run. Delete it. {_WAY_OUT}")


def find_python() -> EmbeddedPython | None:
    """This Python if it has a shared library, or else the one installed in the cache earlier."""
    import find_libpython

    if library := os.environ.get("LIBPYTHON_LOC") or find_libpython.find_libpython():
        return EmbeddedPython(Path(library), Path(sys.executable))
    prefix = _python_installation()
    libraries = sorted(prefix.glob("lib/libpython3.*[0-9].*")) if is_complete(prefix) else []
    return EmbeddedPython(libraries[0], prefix / "bin" / "python") if libraries else None


def require_python(log: Log) -> EmbeddedPython:
    """A Python for cocotb. Debian's, among others, comes without its shared library."""
    if found := find_python():
        return found
    version = sysconfig.get_python_version()
    way_out = (
        f"Install it (libpython{version} on Debian and Ubuntu), or name it in LIBPYTHON_LOC. "
        + _WITHOUT_RTL
    )
    what = "Python's shared library"
    conda.install(_python_installation(), [f"python {version}.*"], what, way_out, log)
    if found := find_python():
        return found
    raise UserError(f"RTL simulation needs {what}, and {sys.executable} has none. {way_out}")


def diagnose() -> tuple[Finding, ...]:
    """What RTL simulation would use. Installs nothing."""
    if tools := find():
        findings = [
            Finding("Verilator", True, f"{tools.version} at {tools.verilator}"),
            Finding("C++ compiler", True, f"{tools.compiler_version} at {tools.compiler[0]}"),
        ]
    else:
        seen = [f"{_version(path) or 'broken'} at {path}" for path in _on_path("verilator")]
        found = f"found {', '.join(seen)}" if seen else "not found"
        advice = (
            f"{found}; {OLDEST_VERILATOR} or later is needed, with a C++ compiler. The first RTL "
            f"run installs both from conda-forge ({_INSTALLED_GB} GB) into {_installation()}"
        )
        findings = [Finding("Verilator", False, advice)]
    python, folder = find_python(), cache_folder()
    library = python.library if python else "not found; the first RTL run installs conda-forge's"
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    writable = existing.is_dir() and os.access(existing, os.W_OK)
    builds = sum(is_complete(path) for path in folder.glob("simulators/*"))
    cache = f"{builds} simulator builds" if writable else "not writable; set DIASTOLE_CACHE"
    return (
        *findings,
        Finding("cocotb", True, importlib.metadata.version("cocotb")),
        Finding("libpython", python is not None, str(library)),
        Finding("cache", writable, f"{folder} ({cache})"),
    )


def _installation() -> Path:
    return cache_folder() / "tools"


def _python_installation() -> Path:
    return cache_folder() / f"python{sysconfig.get_python_version()}"


def _on_path(name: str) -> Iterator[Path]:
    found = (shutil.which(name, path=folder) for folder in os.get_exec_path() if folder)
    yield from dict.fromkeys(Path(path).resolve() for path in found if path)


@functools.cache
def _find(path: str, chosen_compiler: str, installed: Path | None) -> Toolchain | None:
    del path  # An argument only so that a changed PATH is searched again.
    verilators = list(_on_path("verilator"))
    if installed:
        # The Perl wrapper's first line cannot name an interpreter in a folder with spaces.
        verilators.append(installed / "bin" / "verilator_bin")
    for verilator in verilators:
        version = _version(verilator)
        if version is None or float(version) < float(OLDEST_VERILATOR):
            continue
        if verilator.name == "verilator_bin":
            root = verilator.parents[1] / "share" / "verilator"
        else:
            root = Path(_output([verilator, "--getenv", "VERILATOR_ROOT"]) or "")
        compilers = [shlex.split(chosen_compiler)] if chosen_compiler else []
        compilers += [[str(each)] for name in ("g++", "clang++") for each in _named(name)]
        beside = (each for name in _CONDA_COMPILERS for each in verilator.parent.glob(name))
        compilers += [[str(each)] for each in beside]
        for compiler in compilers:
            for standard in _STANDARDS:
                command = (*compiler, *standard)
                if _output([*command, "-x", "c++", "-M", "-"], "#include <coroutine>\n"):
                    about = _output([*compiler, "--version"]) or "unknown"
                    return Toolchain(verilator, version, root, command, about.splitlines()[0])
    return None


def _named(name: str) -> list[str]:
    """Unresolved, because compilers and their wrappers go by the name that they are called."""
    return [found] if (found := shutil.which(name)) else []


def _version(verilator: Path) -> str | None:
    match = re.match(r"Verilator (\d+\.\d+)", _output([verilator, "--version"]) or "")
    return match[1] if match else None


def _output(command: Sequence[str | Path], text: str = "") -> str | None:
    """What a command prints, or None if it does not work."""
    environment = {name: value for name, value in os.environ.items() if name != "VERILATOR_ROOT"}
    try:
        return subprocess.run(
            command, input=text, env=environment, capture_output=True, text=True, check=True
        ).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None
