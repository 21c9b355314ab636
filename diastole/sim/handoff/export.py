"""The hand-off folder: Verilog, program images, a C driver and a testbench that needs no Python."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from diastole.dsa import bundle, registers
from diastole.dsa.encoding import encode
from diastole.dsa.errors import UserError
from diastole.dsa.memories import memories
from diastole.dsa.program import Program
from diastole.dsa.system import BUFFERS
from diastole.sim.regions import Tensors, pack_inputs, pack_outputs
from diastole.sim.timing import time_program
from diastole.sim.verilator.memories import holders, stalled_slowdown, stated_memories

_HANDOFF = Path(__file__).with_name("files")
_TESTBENCH = Path(__file__).parents[1] / "verilator" / "testbench"
_SHARED_WITH_HARNESS = ("axi.h", "memory.h", "monitor.h")
_LONGEST_IDENTIFIER = 48


@dataclass(frozen=True)
class _Exported:
    """One program as the templates see it."""

    identifier: str
    program: Program
    buffer_bytes: tuple[int, ...]
    cycles: int


def export_files(
    programs: Mapping[str, tuple[Program, Tensors, Tensors]],
    extras: Mapping[str, Any] | None = None,
) -> dict[str, str | bytes]:
    """Everything needed to build and run `programs`: name to (program, inputs, expected).

    Each program's folder is also a `bundle`, with the entry of `extras` that has its name.
    """
    from diastole.rtl.verilog import generate  # Amaranth takes long to import.

    machines = {program.hardware for program, _, _ in programs.values()}
    if len(machines) != 1:
        raise UserError("An export needs one or more programs, all compiled for the same hardware.")
    (hardware,) = machines
    files: dict[str, str | bytes] = {"diastole_top.v": generate(hardware)}
    exported = []
    for identifier, name in zip(identifiers(programs), programs, strict=True):
        program, inputs, expected = programs[name]
        files[f"programs/{identifier}/inputs.bin"] = pack_inputs(program, inputs)
        files[f"programs/{identifier}/expected.bin"] = pack_outputs(program, expected)
        for part, data in bundle.files(program, (extras or {}).get(name)).items():
            files[f"programs/{identifier}/{part}"] = data
        sizes = (len(encode(program)), *program.region_bytes)
        exported.append(_Exported(identifier, program, sizes, time_program(program).cycles))

    templates = jinja2.Environment(
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {
        "c_string": c_string,
        "element_bytes": lambda dtype: np.dtype(dtype).itemsize,
    }
    facts = {
        "hardware": hardware,
        "programs": exported,
        "registers": registers,
        "buffers": BUFFERS,
        "stated_memories": stated_memories(hardware),
        "holders": holders(hardware),
        "stalled_slowdown": stalled_slowdown(hardware),
        "srams": memories(hardware),
    }
    for source in sorted(path for path in _HANDOFF.rglob("*") if path.is_file()):
        name, text = source.relative_to(_HANDOFF).as_posix(), source.read_text(encoding="utf-8")
        if source.suffix == ".jinja":
            name, text = name.removesuffix(".jinja"), templates.from_string(text).render(facts)
        files[name] = text
    for name in _SHARED_WITH_HARNESS:
        files[f"testbench/{name}"] = (_TESTBENCH / name).read_bytes()
    return files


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
