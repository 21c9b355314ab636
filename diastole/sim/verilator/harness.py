"""Running programs on the RTL, under cocotb and Verilator."""

import bisect
import collections
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from random import Random
from typing import Any

import numpy.typing as npt

from diastole.dsa import registers
from diastole.dsa.disassembly import format_instruction
from diastole.dsa.encoding import encode, instruction_offsets
from diastole.dsa.errors import MismatchError, UserError
from diastole.dsa.files import is_written_in_place
from diastole.dsa.legality import locate
from diastole.dsa.program import REGION_ALIGNMENT, Program
from diastole.dsa.registers import Control, Status
from diastole.dsa.system import BUFFERS
from diastole.sim.regions import Tensors, pack_inputs, unpack_outputs
from diastole.sim.timing import count_cycles
from diastole.sim.verilator import build, toolchain
from diastole.sim.verilator.cache import Log
from diastole.sim.verilator.memories import holders, stalled_slowdown, stated_memories
from diastole.sim.verilator.processes import ToolError, python_environment, started, tail
from diastole.sim.verilator.protocol import JOBS_FILE, REPORT_PREFIX, Buffer, Order, Report

_PROGRESS_SECONDS = 2
_TRACE_FILE = "trace"


@dataclass(frozen=True)
class Fault:
    """Something that goes wrong on purpose, to test how the accelerator recovers."""

    image: bytes | None = None
    """Run this in place of the program's own image."""
    bus_error: str | None = None
    """Every access to this one of `BUFFERS` gets an error response."""
    abort_after_cycles: int | None = None
    reset_after_cycles: int | None = None


@dataclass(frozen=True)
class Job:
    """One run of a program, against the memory that its hardware states."""

    program: Program
    inputs: Tensors
    stalls: int | None = None
    """A seed for random delays and back-pressure. Cycles then exceed the model's.

    Modulo 5 it picks when the memory takes a write's address: at any time, before any data, after
    the first beat is offered, after the last beat, or together with the first.
    """
    bases: Sequence[int] | None = None
    """The address of each of `BUFFERS`. By default they are scattered over all addresses."""
    fault: Fault | None = None
    continues: bool = False
    """It finds the workspace and the chip as the job before left them, and runs no set-up."""
    attributes: int = registers.USUAL_ATTRIBUTES
    """AxCACHE and AxPROT, as the register holds them."""


@dataclass(frozen=True)
class RtlRun:
    """What the RTL did."""

    outputs: dict[str, npt.NDArray[Any]]
    cycles: int
    status: Status = Status.DONE
    """Anything else is an error, unless the job has a fault."""
    registers: Mapping[str, int] = field(default_factory=dict)
    """Every read-only register at the end, by name."""
    setup_cycles: int = 0
    """Those of the set-up that ran before it, if any did."""


def _to_stderr(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def run_rtl(
    program: Program,
    inputs: Tensors,
    *,
    stalls: int | None = None,
    waves: Path | None = None,
    log: Log = _to_stderr,
) -> RtlRun:
    """Run `program` on the RTL of its hardware, writing an FST trace to `waves` if given.

    Raises `MismatchError` if the RTL hangs, stops with an error or breaks an AXI rule.
    """
    return run_many([Job(program, inputs, stalls)], waves=waves, log=log)[0]


def run_many(
    jobs: Sequence[Job],
    *,
    waves: Path | None = None,
    saif: Path | None = None,
    log: Log = _to_stderr,
    verilog: str | None = None,
    external_bench: str | None = None,
    power_up_seed: int = 1,
) -> list[RtlRun]:
    """Run `jobs` one after another on one accelerator, with no reset between them.

    Their hardware may differ only in its memory. `verilog` replaces the generated RTL.
    `external_bench` names a cocotb module that drives the clock and both buses itself.
    `power_up_seed`, from 1 up, chooses the garbage in every register and SRAM.
    `waves` gets a trace of everything, or `saif` each signal's activity in the last job's run.
    """
    if not jobs:
        return []
    hardware = jobs[0].program.hardware
    if any(job.program.hardware.identity != hardware.identity for job in jobs):
        raise UserError("The programs of one simulation must be compiled for the same hardware.")
    if jobs[0].continues:
        raise UserError("The first job of a simulation has none before it to continue.")
    if waves and saif:
        raise UserError("One simulation writes waves or SAIF, not both. Run it once for each.")
    trace: build.Trace = "fst" if waves else "saif" if saif else None
    starts = [_starts(job) for job in jobs]
    jobs = [start for job_starts in starts for start in job_starts]
    with tempfile.TemporaryDirectory(prefix="diastole-") as name:
        folder = Path(name)
        predicted = {each: count_cycles(each) for each in {job.program for job in jobs}}
        orders = [_order(n, job, predicted[job.program], folder) for n, job in enumerate(jobs)]
        if saif:
            orders[-1]["activity_file"] = _TRACE_FILE
        (folder / JOBS_FILE).write_text(json.dumps(orders))
        environment = _environment(external_bench or "diastole.sim.verilator.bench", log)
        executable = build.simulator(hardware, log, trace=trace, verilog=verilog)
        command = [str(executable), "+verilator+rand+reset+2", f"+verilator+seed+{power_up_seed}"]
        if external_bench:
            command.append("+external")
        if trace:
            command += ["--trace", "--trace-file", _TRACE_FILE]
        cycles = [predicted[job.program] for job in jobs]
        reports = list(_simulate(command, folder, environment, cycles, log))
        if waves:
            _keep_trace(folder / _TRACE_FILE, Path(waves))
        results = [
            _result(job, report, (folder / order["outputs_file"]).read_bytes(), expected)
            for job, order, report, expected in zip(jobs, orders, reports, cycles, strict=False)
        ]
        if saif:
            _keep_trace(folder / _TRACE_FILE, Path(saif))
    runs = []
    for job_starts in starts:
        *setups, run = (results.pop(0) for _ in job_starts)
        runs.append(replace(run, setup_cycles=sum(setup.cycles for setup in setups)))
    return runs


def _starts(job: Job) -> list[Job]:
    """A job for each start command: the set-up's, if it is due, and then the run's."""
    setup = job.program.setup_program
    if job.continues or setup is None:
        return [job]
    return [replace(job, program=setup, inputs={}, fault=None), replace(job, continues=True)]


def scattered_bases(sizes_bytes: Sequence[int], seed: int, address_bits: int) -> list[int]:
    """Aligned addresses for buffers, in random order with random gaps."""
    pages = [max(1, -(-size_bytes // REGION_ALIGNMENT)) for size_bytes in sizes_bytes]
    spare = (1 << address_bits) // REGION_ALIGNMENT - sum(pages)
    if spare < 0:
        raise UserError(
            f"The program needs {sum(sizes_bytes):,} bytes, more than axi_address_bits = "
            f"{address_bits} can address. Use more bits."
        )
    random = Random(seed)
    gaps = sorted(random.randint(0, spare) for _ in pages)
    bases, used = [0] * len(pages), 0
    for gap, which in zip(gaps, random.sample(range(len(pages)), len(pages)), strict=True):
        bases[which] = (gap + used) * REGION_ALIGNMENT
        used += pages[which]
    return bases


def _order(number: int, job: Job, predicted_cycles: int, folder: Path) -> Order:
    program, hardware, fault = job.program, job.program.hardware, job.fault or Fault()
    files: dict[str, str | None] = dict.fromkeys(BUFFERS)

    def write(buffer: str, owner: int, contents: bytes) -> None:
        files[buffer] = name = f"{buffer}{owner}.bin"
        if not (folder / name).exists():
            (folder / name).write_bytes(contents)

    image = encode(program) if fault.image is None else fault.image
    write("program", number, image)
    write("constants", id(program), program.constants)
    write("inputs", number, pack_inputs(program, job.inputs))
    sizes = (len(image), *program.region_bytes)
    bases = job.bases or scattered_bases(sizes, number, hardware.axi_address_bits)
    settings = {**registers.system_settings(hardware), registers.ATTRIBUTES: job.attributes}
    buffers = []
    for name, base, size_bytes, memory in zip(
        BUFFERS, bases, sizes, holders(hardware), strict=True
    ):
        high, settings[registers.ADDRESSES[name]] = divmod(base, 1 << 32)
        if hardware.axi_address_bits > 32:
            settings[registers.HIGH_ADDRESSES[name]] = high
        buffers.append(
            Buffer(
                base=base,
                size_bytes=size_bytes,
                file=files[name],
                kept=job.continues and name == "workspace",
                writable=files[name] is None,
                faulty=name == fault.bus_error,
                memory=memory,
            )
        )
    slowdown = 2 if job.stalls is None else stalled_slowdown(hardware)
    return Order(
        bus_bytes=hardware.bus_bytes,
        max_burst_beats=hardware.max_burst_beats,
        attributes=job.attributes,
        memories=[*stated_memories(hardware)],
        stalls=job.stalls,
        buffers=buffers,
        settings=[(register.offset, value) for register, value in settings.items()],
        start=(registers.CONTROL.offset, Control.START),
        abort=(registers.CONTROL.offset, Control.ABORT),
        readable={each.name: each.offset for each in registers.REGISTER_MAP if each.access == "r"},
        outputs_file=f"outputs{number}.bin",
        activity_file=None,
        watchdog_cycles=slowdown * (predicted_cycles + 1000),
        abort_after=fault.abort_after_cycles,
        reset_after=fault.reset_after_cycles,
    )


def _environment(module: str, log: Log) -> dict[str, str]:
    from cocotb_tools import config

    python = toolchain.require_python(log)
    inherited = python_environment().items()
    return {name: value for name, value in inherited if not name.startswith("COCOTB_")} | {
        "GPI_USERS": f"{python.library};{config.pygpi_entry_point()}",
        "PYGPI_PYTHON_BIN": str(python.executable),
        "COCOTB_TOPLEVEL": "testbench",
        "COCOTB_TEST_MODULES": module,
        "COCOTB_TRUST_INERTIAL_WRITES": "1",
        "COCOTB_REWRITE_ASSERTION_FILES": "",
        "COCOTB_RANDOM_SEED": "0",
        "COCOTB_LOG_LEVEL": "WARNING",
        "TOPLEVEL_LANG": "verilog",
    }


def _simulate(
    command: list[str], folder: Path, environment: dict[str, str], cycles: list[int], log: Log
) -> Iterator[Report]:
    """Each job's report, up to the first that hangs or breaks a rule."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    printed: collections.deque[str] = collections.deque(maxlen=100)
    complete, began = False, time.monotonic()
    next_note = began + _PROGRESS_SECONDS
    with started(command, cwd=folder, env=environment, **pipes) as process:
        for raw in process.stdout or ():
            line = raw.decode(errors="replace")
            if not line.startswith(REPORT_PREFIX):
                printed.append(line if line.strip() else "")
                continue
            message = json.loads(line.removeprefix(REPORT_PREFIX))
            if "progress" not in message:
                stuck = message["hung"] or message["violation"]
                complete = bool(stuck) or message["job"] == len(cycles) - 1
                yield message
            elif (now := time.monotonic()) >= next_note:
                done = sum(cycles[: message["job"]]) + message["progress"]
                log(f"Simulating the RTL: cycle {done:,}, of {sum(cycles):,} predicted ...")
                next_note = now + max(_PROGRESS_SECONDS, min((now - began) / 4, 30))
        process.wait()
    if not complete:
        raise ToolError(
            f"The simulator ended early with status {process.returncode}:\n{tail(''.join(printed))}"
        )


def _keep_trace(trace: Path, target: Path) -> None:
    """Replace `target` at once. A trace may be too large to pass through memory."""
    try:
        if is_written_in_place(target):
            with trace.open("rb") as source, target.open("wb") as sink:
                shutil.copyfileobj(source, sink)
            return
        real = Path(os.path.realpath(target))
        real.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".diastole-", dir=real.parent) as beside:
            Path(shutil.move(trace, beside)).replace(real)
    except OSError as error:
        raise UserError(f"{target}: cannot write: {error.strerror}.") from error


def _result(job: Job, report: Report, outputs: bytes, predicted_cycles: int) -> RtlRun:
    program, values = job.program, report["registers"]
    status = Status(values[registers.STATUS.name])
    cycles = values[registers.CYCLES.name] | values[registers.CYCLES_HIGH.name] << 32
    if values[registers.HARDWARE_ID.name] != program.hardware.identity:
        raise MismatchError("The simulated RTL is not the hardware that the program is for.")
    problem = None
    if report["violation"]:
        problem = f"broke a rule of the bus: {report['violation']}"
    elif report["hung"]:
        problem = "was stopped by the watchdog"
    elif job.fault is None and status != Status.DONE:
        problem = f"stopped with status {status.name}"
    elif status != Status.IDLE and cycles != report["cycles"]:
        problem = f"counted {cycles:,} cycles itself"
    if problem:
        raise MismatchError(
            f"After {report['cycles']:,} cycles, of {predicted_cycles:,} predicted, the RTL "
            f"{problem}.\n" + "\n".join(_positions(program, values))
        )
    return RtlRun(unpack_outputs(program, outputs), cycles, status, values)


def _positions(program: Program, values: Mapping[str, int]) -> Iterator[str]:
    """The instruction that the dispatcher and each engine are on."""
    offsets = instruction_offsets(program.instructions, program.hardware)

    def at(register: registers.Register) -> str:
        index = bisect.bisect_right(offsets, values[register.name]) - 1
        index = min(index, len(program.instructions) - 1)
        return f"{locate(program, index)}: {format_instruction(program.instructions[index])}"

    yield f"  dispatcher: {at(registers.DISPATCH_AT)}"
    for engine, register in registers.ENGINE_AT.items():
        busy = values[registers.BUSY.name] >> engine & 1
        yield f"  {engine.name.lower()} engine: {at(register) if busy else 'idle'}"
