"""The hand-off folder: Verilog, program images, a C driver and a testbench that needs no Python."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np

from diastole import __version__
from diastole.dsa import bundle, registers
from diastole.dsa.bus import stated_system
from diastole.dsa.cost import check_clock
from diastole.dsa.cost.technology import Technology
from diastole.dsa.cost.technology_file import load_technology
from diastole.dsa.encoding import encode
from diastole.dsa.errors import UserError
from diastole.dsa.hardware import Hardware
from diastole.dsa.memories import memories
from diastole.dsa.program import Program
from diastole.dsa.system import BUFFERS
from diastole.rtl.names import DEFAULT_PREFIX, prefixed
from diastole.sim.handoff.macros import macro_wrappers
from diastole.sim.handoff.probe import experiments
from diastole.sim.regions import Tensors, pack_inputs, pack_outputs
from diastole.sim.timing import Timing, time_program
from diastole.sim.verilator.memories import holders, stalled_slowdown, stated_memories

_HANDOFF = Path(__file__).with_name("files")
_TESTBENCH = Path(__file__).parents[1] / "verilator" / "testbench"
_SHARED_WITH_HARNESS = ("axi.h", "memory.h", "monitor.h")
_HEADERS = (
    *(f"testbench/{name}" for name in (*_SHARED_WITH_HARNESS, "board.h", "host.h")),
    *(f"driver/diastole{part}.h" for part in ("", "_programs", "_registers")),
)
_LONGEST_IDENTIFIER = 48


class Scaling(NamedTuple):
    """What a tensor's integers stand for, as `diastole_tensor` in the driver's header says."""

    scales: tuple[float, ...] = (1.0,)
    stride: int = 1
    zero_point: int = 0
    is_unsigned: bool = False
    ties_to_even: bool = False


@dataclass(frozen=True)
class Job:
    """A program to export, with a test vector of one or more consecutive runs."""

    program: Program
    runs: Sequence[tuple[Tensors, Tensors]]
    """The inputs and the expected outputs of each."""
    extra: Any = None
    """What its folder keeps beside it, as a `bundle`."""
    has_state: bool = False
    keeps_on_chip: bool = False
    scalings: Mapping[str, Scaling] = field(default_factory=dict)


@dataclass(frozen=True)
class _Exported:
    """One program as the templates see it."""

    identifier: str
    program: Program
    buffer_bytes: tuple[int, ...]
    setup_offset: int
    timing: Timing
    has_state: bool
    keeps_on_chip: bool
    scalings: Mapping[str, Scaling]

    def scaling(self, name: str) -> Scaling:
        return self.scalings.get(name, Scaling())


def export_files(
    jobs: Mapping[str, Job],
    prefix: str = DEFAULT_PREFIX,
    technology: Technology | None = None,
    clock_mhz: float | None = None,
) -> dict[str, str | bytes]:
    """Everything needed to build the machine and to run `jobs` on it, by file name."""
    from diastole.rtl.verilog import generate  # Amaranth takes long to import.

    hardware, technology = machine_of(jobs), technology or load_technology()
    files = software_files(jobs, prefix, check_clock(hardware, technology, clock_mhz))
    files["diastole_top.v"] = prefixed(generate(hardware), prefix)
    if technology.fabric is None:  # On an FPGA the behavioural wrappers infer block RAM.
        files["diastole_srams.v"] = prefixed(macro_wrappers(hardware, technology), prefix)
    return files


def machine_of(jobs: Mapping[str, Job]) -> Hardware:
    """The machine that all of `jobs` are compiled for."""
    machines = {job.program.hardware for job in jobs.values()}
    if len(machines) != 1:
        raise UserError("An export needs one or more programs, all compiled for the same hardware.")
    return machines.pop()


def software_files(
    jobs: Mapping[str, Job], prefix: str = DEFAULT_PREFIX, clock_mhz: float = 100
) -> dict[str, str | bytes]:
    """All of an export but the Verilog."""
    hardware = machine_of(jobs)
    files: dict[str, str | bytes] = {}
    exported = []
    for identifier, job in zip(identifiers(jobs), jobs.values(), strict=True):
        program = job.program
        own = {
            "inputs.bin": b"".join(pack_inputs(program, inputs) for inputs, _ in job.runs),
            "expected.bin": b"".join(pack_outputs(program, outputs) for _, outputs in job.runs),
            **bundle.files(program, job.extra),
        }
        files |= {f"programs/{identifier}/{name}": data for name, data in own.items()}
        code, setup_offset = image(program)
        sizes, timing = (len(code), *program.region_bytes), time_program(program)
        exported.append(
            _Exported(
                identifier,
                program,
                sizes,
                setup_offset,
                timing,
                job.has_state,
                job.keeps_on_chip,
                job.scalings,
            )
        )

    facts = {
        "hardware": hardware,
        "programs": exported,
        "registers": registers,
        "buffers": BUFFERS,
        "stated_memories": stated_memories(hardware),
        "holders": holders(hardware),
        "stalled_slowdown": stalled_slowdown(hardware),
        "prefix": prefix,
        "version": __version__,
        "clock_mhz": clock_mhz,
        "headers": _HEADERS,
        "program_files": list(files),
        "system": stated_system(hardware),
        "srams": memories(hardware),
        "experiments": experiments(hardware),
    }
    files |= rendered(_HANDOFF, facts, prefix)
    for name in _SHARED_WITH_HARNESS:
        files[f"testbench/{name}"] = (_TESTBENCH / name).read_bytes()
    return files


def rendered(folder: Path, facts: Mapping[str, Any], prefix: str) -> dict[str, str]:
    """The files under `folder` by name, with `prefix` in their names and the templates filled."""
    templates = jinja2.Environment(
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {
        "c_string": c_string,
        "c_float": lambda value: f"{value:.8e}f",
        "prefixed": lambda name: prefixed(name, prefix),
        "element_bytes": lambda dtype: np.dtype(dtype).itemsize,
    }
    files = {}
    for source in sorted(path for path in folder.rglob("*") if path.is_file()):
        name = source.relative_to(folder).as_posix()
        text = prefixed(source.read_text(encoding="utf-8"), prefix)
        if source.suffix == ".jinja":
            name, text = name.removesuffix(".jinja"), templates.from_string(text).render(facts)
        files[name] = text
    return files


def image(program: Program) -> tuple[bytes, int]:
    """The contents of a program's own buffer, and where its set-up starts in them, or else 0."""
    code = encode(program)
    if program.setup_program is None:
        return code, 0
    code += bytes(-len(code) % registers.BASE_ALIGNMENT)
    return code + encode(program.setup_program), len(code)


def identifiers(names: Iterable[str]) -> list[str]:
    """A different lower-case word for each name, safe in C, in Markdown and as a file name."""
    chosen: list[str] = []
    for name in names:
        stem = "_".join(re.findall("[a-z0-9]+", name.lower()))[:_LONGEST_IDENTIFIER] or "unnamed"
        candidates = (stem, *(f"{stem}_{number}" for number in range(2, len(chosen) + 2)))
        chosen.append(next(each for each in candidates if each not in chosen))
    return chosen


def c_string(text: str) -> str:
    """A C literal for any text. Octal escapes leave no quote, trigraph or comment."""
    data = text.encode(errors="replace")
    return '"' + re.sub(rb"[^\w .:-]", lambda byte: b"\\%03o" % byte[0][0], data).decode() + '"'
