"""Verilator builds of the testbench, cached by everything that goes into them.

There are three levels: the Verilog, by our sources and the knobs; Verilator's run-time library, by
the tools; and the simulator, by the Verilog's text and that library. The compiler is called
directly, because Verilator's makefiles refuse a path with a space.
"""

import contextlib
import importlib.metadata
import json
import re
import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, TypeAlias

import filelock

from diastole.dsa.errors import UserError
from diastole.dsa.hardware import Hardware
from diastole.dsa.knobs import MEMORY_KNOBS
from diastole.sim.verilator import toolchain
from diastole.sim.verilator.cache import Log, cache_folder, digest, provide, prune
from diastole.sim.verilator.processes import (
    Command,
    ToolError,
    free_memory_bytes,
    python_environment,
    run_all,
    usable_cores,
)
from diastole.sim.verilator.toolchain import Toolchain

TESTBENCH = Path(__file__).with_name("testbench")
MODEL_FLAGS = (
    *("-O3", "--x-assign", "fast", "--x-initial", "unique", "--no-assert", "-Wno-fatal"),
    *("-Wno-lint", "-Wno-style", "--output-split", "20000", "--output-split-cfuncs", "2000"),
    *("--unroll-count", "1"),
)
"""How the accelerator is Verilated. Short functions keep the C++ compiler's time linear, and an
SRAM's loop over its bytes, once unrolled, is more code than the array."""
OPTIMIZE = "-O1"
"""Higher levels take much longer to compile this code and hardly speed it up."""

Trace: TypeAlias = Literal["fst", "saif"] | None
"""What a simulator can record: waves, or each signal's activity. One build does one of them."""
OLDEST_VERILATOR_FOR_SAIF = "5.052"
"""The oldest that is known to count from the middle of a simulation."""

_TRACE_FLAGS = {
    None: (),
    "fst": ("--trace-fst",),
    "saif": ("--trace-saif", "--trace-max-width", "65536"),
}
_PACKAGE = Path(__file__).resolve().parents[2]
_BENCH_FLAGS = ("--cc", "--vpi", "--timing", "--timescale", "1ns/1ns", "--prefix", "Vtop")
_RUNTIME = (
    ("verilated", "verilated_threads"),
    ("verilated_vpi", "verilated_dpi", "verilated_timing"),
)
_UNIT_BYTES = 6 << 20
"""C++ per compiler run: enough to repay parsing Verilator's headers, yet within memory."""
_JOB_MEMORY_BYTES = 1 << 30
_VERILATOR_MEMORY_PER_BYTE = 150
"""A generous estimate of Verilator's peak memory per byte of Verilog."""
_KEEP_BYTES = 1 << 30
_GENERATE = (
    "import json, pathlib, sys;"
    "from diastole.dsa.hardware import Hardware;"
    "from diastole.rtl.verilog import generate;"
    "pathlib.Path('diastole_top.v').write_text(generate(Hardware(**json.loads(sys.argv[1]))))"
)


class _SourcesChangedError(Exception):
    """An edit during generation: the Verilog may match neither the old sources nor the new."""


def simulator(
    hardware: Hardware, log: Log, *, trace: Trace = None, verilog: str | None = None
) -> Path:
    """The executable that simulates `hardware`, or `verilog` in its place."""
    tools = toolchain.require(log)
    if trace == "saif" and float(tools.version) < float(OLDEST_VERILATOR_FOR_SAIF):
        raise UserError(
            f"Writing SAIF needs Verilator {OLDEST_VERILATOR_FOR_SAIF} or later, and "
            f"{tools.verilator} is {tools.version}. Put a newer one first on the PATH."
        )
    design = verilog.encode() if verilog is not None else cached_verilog(hardware, log)
    libraries = [_runtime(tools, log)]
    if trace:
        libraries.append(_trace_writer(tools, trace, log))
    extra_files = {None: (), "fst": ("waves.vlt",), "saif": ("saif/window.cpp",)}[trace]
    paths = [TESTBENCH / name for name in (*extra_files, "testbench.sv")]
    sources = {path.name: path.read_bytes() for path in paths}
    sources["diastole_top.v"] = design
    cocotb = importlib.metadata.version("cocotb"), _cocotb_paths()
    names = (library.name for library in libraries)
    key = digest(*sources.values(), *names, cocotb, MODEL_FLAGS, _BENCH_FLAGS)

    def fill(folder: Path) -> None:
        log(f"Building the simulator of a {hardware.rows}x{hardware.cols} machine, once ...")
        work = folder / "work"
        work.mkdir()
        for name, text in sources.items():
            (work / name).write_bytes(text)
        began = time.monotonic()
        with _build_slot(len(design) * _VERILATOR_MEMORY_PER_BYTE):
            _build(tools, hardware, libraries, trace, work)
        shutil.rmtree(work)
        log(f"Built in {time.monotonic() - began:.0f} s.")
        prune(folder.parent, _KEEP_BYTES)

    return provide(cache_folder() / "simulators" / key, fill, log) / "simulator"


def cached_verilog(hardware: Hardware, log: Log) -> bytes:
    """The Verilog that the sources on disk give for `hardware`."""
    essential = hardware.essential_knobs()
    knobs = {name: value for name, value in essential.items() if name not in MEMORY_KNOBS}
    sources = source_digest()

    def fill(folder: Path) -> None:
        log(f"Generating the Verilog of a {hardware.rows}x{hardware.cols} machine ...")
        # A new process, because this one may have imported the sources before they were edited.
        command = [sys.executable, "-c", _GENERATE, json.dumps(knobs)]
        run_all([command], folder, env=python_environment())
        if source_digest() != sources:
            raise _SourcesChangedError
        prune(folder.parent, _KEEP_BYTES)

    key = digest(sources, knobs, importlib.metadata.version("amaranth"))
    try:
        folder = provide(cache_folder() / "verilog" / key, fill, log)
    except _SourcesChangedError:
        return cached_verilog(hardware, log)
    return (folder / "diastole_top.v").read_bytes()


def source_digest(package: Path = _PACKAGE) -> str:
    """A hash of the RTL's folder and of all of `dsa` that it imports, however deeply."""
    waiting = [
        path
        for path in (package / "rtl").rglob("*")
        if path.is_file() and not {"synthesis", "__pycache__"} & {*path.relative_to(package).parts}
    ]
    contents: dict[Path, bytes] = {}
    while waiting:
        path = waiting.pop()
        if path.is_file() and path not in contents:
            contents[path] = path.read_bytes()
            imports = re.findall(rb"\bdsa(?:\.(\w+)| import (\([^)]*|.*))", contents[path])
            names = re.findall(rb"\w+", b" ".join(b"".join(each) for each in imports))
            for module in (package / "dsa" / name.decode() for name in names):
                waiting += [module.with_suffix(".py"), *module.rglob("*.py")]
    return digest(*(digest(path.name, contents[path]) for path in sorted(contents)))


def _compile_command(tools: Toolchain, trace: Trace) -> list[str]:
    """The start of a command that compiles C++ against Verilator's headers."""
    defines = {"VERILATOR": 1, "VM_COVERAGE": 0, "VM_SC": 0, "VM_TIMING": 1, "VM_VPI": 1}
    defines |= {"VM_TRACE": 0, "VM_TRACE_FST": 0, "VM_TRACE_VCD": 0}
    if trace:
        defines |= {"VM_TRACE": 1, f"VM_TRACE_{trace.upper()}": 1}
    include = tools.root / "include"
    return [
        *tools.compiler,
        *("-w", "-pipe", "-faligned-new", "-I.", f"-I{include}", f"-I{include / 'vltstd'}"),
        *(f"-D{name}={value}" for name, value in defines.items()),
    ]


def _runtime(tools: Toolchain, log: Log) -> Path:
    """The objects that every simulator shares: Verilator's library, the memory and the monitor."""
    ours = [path.read_bytes() for path in sorted(TESTBENCH.glob("*.[ch]*"))]

    def fill(folder: Path) -> None:
        log("Compiling Verilator's run-time library, once ...")
        sources = [
            _unit(folder, f"runtime{number}", [f"{name}.cpp" for name in names])
            for number, names in enumerate(_RUNTIME)
        ]
        commands = [
            [*_compile_command(tools, None), OPTIMIZE, "-c", source]
            for source in (*sources, str(TESTBENCH / "bridge.cpp"))
        ]
        run_all(commands, folder, _jobs())

    return provide(_library_folder(tools, _RUNTIME, *ours), fill, log)


def _trace_writer(tools: Toolchain, trace: Trace, log: Log) -> Path:
    """The part of Verilator's library that writes that kind of trace."""
    fallback = TESTBENCH / "fallback"

    def fill(folder: Path) -> None:
        log("Compiling Verilator's trace writer, once ...")
        source = _unit(folder, "writer", [f"verilated_{trace}_c.cpp"])
        headers = [f"-idirafter{path}" for path in (tools.prefix / "include", fallback)]
        command = [*_compile_command(tools, trace), *headers, OPTIMIZE, "-c", source]
        try:
            run_all([command], folder)
        except ToolError as error:
            if "zlib.h" not in str(error):
                raise
            raise UserError(
                "Writing waves needs zlib's header. Install zlib1g-dev, zlib-devel or conda's zlib."
            ) from error

    return provide(_library_folder(tools, trace, (fallback / "lz4.h").read_bytes()), fill, log)


def _library_folder(tools: Toolchain, *sources: object) -> Path:
    # Not by the tools' paths: the same versions elsewhere give the same objects.
    flags = [flag for flag in _compile_command(tools, None)[1:] if not flag.startswith("-I")]
    key = digest(tools.version, tools.compiler_version, flags, OPTIMIZE, *sources)
    return cache_folder() / "runtime" / key


def _build(
    tools: Toolchain, hardware: Hardware, libraries: Sequence[Path], trace: Trace, work: Path
) -> None:
    verilate: Command = [
        *(str(tools.verilator), *MODEL_FLAGS, *_BENCH_FLAGS, *_TRACE_FLAGS[trace]),
        *("-Mdir", ".", "--top-module", "testbench", f"-GBUS_BYTES={hardware.bus_bytes}"),
        f"-GADDRESS_BITS={hardware.axi_address_bits}",
        *(path.name for kind in ("vlt", "sv", "v") for path in work.glob(f"*.{kind}")),
    ]
    run_all([verilate], work, env=tools.environment())
    main, library = _cocotb_paths()
    additions = [path.read_bytes() for path in work.glob("window.cpp")]
    (work / "Vtop_main.cpp").write_bytes(b"\n".join([main.read_bytes(), *additions]))
    commands = _compile_units(tools, work, trace)
    run_all(commands, work, _jobs())
    objects = [path for folder in (work, *libraries) for path in sorted(folder.glob("*.o"))]
    link: list[str | Path] = [*tools.compiler, *objects, library, "-o", "../simulator"]
    link += ["-Xlinker", "-rpath", "-Xlinker", library.parent, "-rdynamic", "-pthread", "-ldl"]
    if trace == "fst":
        link += _compression_libraries(tools, libraries[-1] / "writer.o")
    run_all([link], work)


def compile_program(tools: Toolchain, work: Path, executable: Path, log: Log) -> None:
    """Compile the Verilated model in `work`, whose `main` is in `Vtop_main.cpp`, without cocotb."""
    run_all(_compile_units(tools, work, None), work, _jobs())
    objects = [*sorted(work.glob("*.o")), *sorted(_runtime(tools, log).glob("runtime*.o"))]
    run_all([[*tools.compiler, *objects, "-pthread", "-o", executable]], work)


def _compile_units(tools: Toolchain, work: Path, trace: Trace) -> list[Command]:
    """Commands that compile the Verilated model in `work`, as a few units of similar size."""
    commands: list[Command] = []
    for slow in (False, True):
        sources = [path for path in work.glob("Vtop*.cpp") if _is_slow(path) == slow]
        sources.sort(key=lambda path: (-path.stat().st_size, path.name))
        total_bytes = sum(path.stat().st_size for path in sources)
        spread = 1 if slow else min(_jobs(), total_bytes >> 20)
        groups: list[list[Path]] = [[] for _ in range(max(spread, 1 + total_bytes // _UNIT_BYTES))]
        for source in sources:
            min(groups, key=lambda group: sum(path.stat().st_size for path in group)).append(source)
        for group in filter(None, groups):
            unit = _unit(work, f"unit{len(commands)}", [path.name for path in group])
            commands.append(
                [*_compile_command(tools, trace), "-O0" if slow else OPTIMIZE, "-c", unit]
            )
    return commands


def _is_slow(source: Path) -> bool:
    """Code that runs once is not worth optimizing, nor is tracing, which is bulky and rare."""
    return "__Slow" in source.name or "__Trace" in source.name


def _unit(folder: Path, name: str, sources: Sequence[str]) -> str:
    (folder / f"{name}.cpp").write_text("".join(f'#include "{source}"\n' for source in sources))
    return f"{name}.cpp"


def _compression_libraries(tools: Toolchain, writer: Path) -> list[str | Path]:
    """zlib, and LZ4 if the trace writer was compiled against the real one."""
    libraries: list[str | Path] = ["-lz"]
    if (tools.prefix / "conda-meta").is_dir():
        folder = tools.prefix / "lib"
        libraries += ["-L", folder, "-Xlinker", "-rpath", "-Xlinker", folder]
    bundled = (tools.root / "include" / "gtkwave" / "lz4.c").exists()
    if b"\0LZ4_compress_default\0" in writer.read_bytes() and not bundled:
        libraries.append("-llz4")
    return libraries


def _cocotb_paths() -> tuple[Path, Path]:
    """cocotb's `main` for Verilator, and its VPI library."""
    from cocotb_tools import config

    main = config.share_dir / "lib" / "verilator" / "verilator.cpp"
    return main, config.lib_name_path("vpi", "verilator")


def _jobs() -> int:
    return max(1, min(usable_cores(), free_memory_bytes() // _JOB_MEMORY_BYTES))


@contextlib.contextmanager
def _build_slot(verilator_bytes: int) -> Iterator[None]:
    """Waits until few enough builds are running, in any process, for this one to fit in memory."""
    needed_bytes = max(verilator_bytes, usable_cores() * _JOB_MEMORY_BYTES)
    while True:
        for slot in range(max(1, min(usable_cores(), free_memory_bytes() // needed_bytes))):
            lock = filelock.FileLock(cache_folder() / f"build{slot}.lock")
            try:
                lock.acquire(timeout=0)
            except filelock.Timeout:
                continue
            try:
                yield
            finally:
                lock.release()
            return
        time.sleep(0.5)
