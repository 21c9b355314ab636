"""Running programs on a netlist, through the exported testbench and driver."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from diastole.dsa.errors import MismatchError
from diastole.dsa.folders import OutputFolder
from diastole.dsa.hardware import Hardware
from diastole.dsa.memories import memories
from diastole.rtl.synthesis.cells import CLOCK_GATE, FLIP_FLOP, truth_table
from diastole.rtl.synthesis.flat import CLOCK, HIGH, Design, Nets
from diastole.sim.handoff.export import Job, software_files
from diastole.sim.verilator import toolchain
from diastole.sim.verilator.cache import Log
from diastole.sim.verilator.processes import ToolError, run_all, usable_cores

_STEPS_PER_SLEW = 4
"""Delays are rounded to this fraction of the library's typical transition time."""
_MOST_STEPS = 255
_TOP = """\
// The netlist, with the members that the testbench expects of Verilator's model.
#pragma once
#include "netlist.h"
using CData = uint8_t;
inline diastole::Netlist netlist("netlist.bin");
struct Vtop {{
    CData clk = 0;
{members}
    void eval() {{
        if (clk) netlist.clock();
{drives}
        netlist.settle();
{samples}
    }}
    void final() {{}}
}};
"""


def count_toggles(design: Design, jobs: Sequence[Job], log: Log) -> list[NDArray[np.uint64]]:
    """For the first run of each job, how often each net changed. The clock's nets count too.

    Raises `MismatchError` unless the netlist gives the job's outputs in the model's cycles.
    """
    tools, hardware = toolchain.require(log), jobs[0].program.hardware
    ports = [name for name in design.ports if name != CLOCK]
    own = {path.name: path.read_bytes() for path in Path(__file__).parent.glob("*.[hc]*")}
    with tempfile.TemporaryDirectory(prefix="diastole-") as name:
        folder = Path(name)
        OutputFolder(folder).write(
            {
                **software_files({f"job{number}": job for number, job in enumerate(jobs)}),
                **own,
                "Vtop.h": _top_header(design, ports),
                "netlist.bin": b"".join(map(_counted, _arrays(design, hardware, ports))),
            }
        )
        flags = ["-std=gnu++20", "-O2", "-I.", "-Idriver", "-Itestbench", "-o", "gates"]
        run_all([[*tools.compiler, *flags, "main.cpp", "-x", "c++", "driver/diastole.c"]], folder)
        log(f"Simulating {design.size:,} nets at gate level.")
        commands = [[str(folder / "gates"), str(n), f"counts{n}"] for n in range(len(jobs))]
        try:
            run_all(commands, folder, jobs=usable_cores())
        except ToolError as error:
            raise MismatchError(f"The netlist does not run as the RTL does. {error}") from error
        counts = [np.fromfile(folder / f"counts{n}", np.uint64) for n in range(len(jobs))]
    tree, clock_of = np.flatnonzero(design.clock_sources >= 0), _clock_numbers(design)
    for each in counts:
        each[tree] = 2 * each[design.size + clock_of[tree]]
    return [each[: design.size] for each in counts]


def _top_header(design: Design, ports: Sequence[str]) -> str:
    members, drives, samples = [], [], []
    for number, name in enumerate(ports):
        bits = len(design.ports[name])
        width = next((width for width in (8, 32, 64) if bits <= width), None)
        declared = f"uint{width}_t {name}" if width else f"uint8_t {name}[{-(-bits // 8)}]"
        members.append(f"    {declared}{{}};")
        if name in design.input_names:
            drives.append(f"        netlist.drive({number}, &{name});")
        else:
            samples.append(f"        netlist.sample({number}, &{name});")
    parts = {"members": members, "drives": drives, "samples": samples}
    return _TOP.format(**{name: "\n".join(lines) for name, lines in parts.items()})


def _counted(numbers: ArrayLike) -> bytes:
    array = np.atleast_1d(numbers)
    return np.concatenate([[len(array)], array]).astype("<i4").tobytes()


def _clock_numbers(design: Design) -> Nets:
    """For each net of the clock tree: 0 if it hangs on the port, or else 1 + its gate's number."""
    numbers = np.zeros(design.size, np.intp)
    if CLOCK_GATE in design.cells:
        gated = design.cells[CLOCK_GATE].outputs
        numbers[gated] = 1 + np.arange(len(gated))
    return numbers[design.clock_sources]


def _arrays(design: Design, hardware: Hardware, ports: Sequence[str]) -> Iterator[ArrayLike]:
    """The netlist, in the order in which netlist.h reads it."""
    yield from _gate_arrays(design)
    enables = list(design.cells[CLOCK_GATE].inputs[:, 0]) if CLOCK_GATE in design.cells else []
    registers = design.cells[FLIP_FLOP]
    clocks = _clock_numbers(design)[registers.inputs[:, 1]]
    order = np.argsort(clocks, kind="stable")
    yield [HIGH, *enables]
    yield np.searchsorted(clocks[order], np.arange(len(enables) + 2))
    yield from (registers.inputs[order, 0], registers.outputs[order])
    yield int(design.library.flip_flop.function != "D")
    words = {memory.module: memory.words for memory in memories(hardware)}
    yield len(design.srams)
    for module, nets in design.srams:
        yield words[module]
        if "enable" in nets:
            writes = np.concatenate([nets["enable"], nets["write"]])
            yield from (nets["enable"], writes, nets["address"], nets["address"])
        else:
            yield from (nets[name] for name in ("read", "write", "read_address", "write_address"))
        yield from (nets[name] for name in ("write_mask", "write_data", "read_data"))
    yield len(ports)
    yield from (design.ports[name] for name in ports)


def _gate_arrays(design: Design) -> Iterator[ArrayLike]:
    """By net: its gate's truth table and delay, and its sinks. Also the gates in order."""
    library = design.library
    tables, delays_ns = np.zeros(design.size, np.uint64), np.zeros(design.size)
    for kind, cells in design.cells.items():
        loads_pf = design.load_pf[cells.outputs]
        delays_ns[cells.outputs] = library.by_type[kind].delay_ns(library.slew_ns, loads_pf)
    sources, sinks = [], []
    for kind, cells in design.gates():
        cell = library.by_type[kind]
        tables[cells.outputs] = truth_table(cell.function, library.pin_names(kind))
        sources += list(cells.inputs.T)
        sinks += [8 * cells.outputs + pin for pin in range(len(cell.pins))]
    source, sink = np.concatenate(sources), np.concatenate(sinks)
    order = np.argsort(source, kind="stable")
    steps = np.rint(delays_ns * _STEPS_PER_SLEW / (library.slew_ns or delays_ns.mean()))
    yield from tables.view("<i4").reshape(-1, 2).T
    yield np.clip(steps, 1, _MOST_STEPS).astype(int)
    yield np.searchsorted(source[order], np.arange(design.size + 1))
    by_level = np.argsort(design.levels, kind="stable")
    yield by_level[design.levels[by_level] > 0]
    yield sink[order]
