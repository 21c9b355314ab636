"""Looking at a workload and compiling it."""

import inspect as python_inspect
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, TypeAlias

from diastole.api import File
from diastole.api.executable import Executable
from diastole.api.machines import Machine, load_hardware, on_system
from diastole.api.program_folders import hardware_files, program_folder
from diastole.compiler.dsl.workload import Workload
from diastole.compiler.host import Port, input_ports, output_ports
from diastole.compiler.importers.load import load_workload
from diastole.compiler.layers import LayerInfo, inspect_workload
from diastole.compiler.options import Options
from diastole.compiler.pipeline import Compiled, compile_workload
from diastole.compiler.workloads.catalog import BUILTINS, Builtin
from diastole.dsa.errors import UserError, suggestion
from diastole.dsa.files import read_text
from diastole.dsa.hardware import Hardware
from diastole.dsa.system_fit import check_fits

Source: TypeAlias = Workload | File | Any
"""A `Workload`, or anything that `load_workload` takes."""

LEVEL_FILES = {
    "dsl": "workload.dsl",
    "graph": "graph.txt",
    "nest": "nest.txt",
    "schedule": "schedule.txt",
    "asm": "program.asm",
}


@dataclass(frozen=True)
class Inspection:
    """A workload's ports and layers."""

    name: str
    macs: int
    layers: tuple[LayerInfo, ...]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    host_ops: tuple[str, ...]
    notes: tuple[str, ...]
    host_macs: int

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def as_workload(source: Source, hardware: Hardware, importing: Mapping[str, Any]) -> Workload:
    """The workload of `source` for a machine. `importing` holds keywords of `load_workload`."""
    known = list(python_inspect.signature(load_workload).parameters)[1:]
    for name in importing.keys() - known:
        raise UserError(f"There is no setting {name!r}. {suggestion(name, known)}")
    if not isinstance(source, Workload):
        return load_workload(
            source, **{"runtime_addresses": hardware.runtime_addresses, **importing}
        )
    refuse_importing(importing, "loaded", "load_workload")
    return source


def refuse_importing(importing: Mapping[str, Any], done: str, call: str) -> None:
    """Refuse settings of the import for a workload that is past it."""
    if importing:
        raise UserError(f"The workload is already {done}. Give {', '.join(importing)} to `{call}`.")


def workloads() -> tuple[Builtin, ...]:
    """The built-in workloads, each with its name, description and settable sizes."""
    return tuple(BUILTINS.values())


def inspect(workload: Source, hardware: Machine = None, **importing: Any) -> Inspection:
    """The layers of a workload with their shapes, MACs, bytes and engines, without compiling."""
    machine = load_hardware(hardware)
    loaded = as_workload(workload, machine, importing)
    host_ops = tuple(loaded.host.ops) if loaded.host else ()
    results = [Port(name, each.shape, each.dtype.value) for name, each in loaded.outputs.items()]
    return Inspection(
        loaded.name,
        loaded.macs,
        inspect_workload(loaded, machine),
        input_ports(loaded.host, loaded.inputs),
        output_ports(loaded.host, results),
        host_ops,
        loaded.notes,
        loaded.host.macs if loaded.host else 0,
    )


def compile(
    workload: Source,
    hardware: Machine = None,
    *,
    effort: int = 0,
    options: Options | None = None,
    schedule: File | None = None,
    system: File | None = None,
    technology: File | None = None,
    device: str | None = None,
    clock_mhz: float | None = None,
    **importing: Any,
) -> Compiled:
    """A program for one machine. `schedule` is text like `emit("schedule")`, or a file of it.

    The technology and the clock serve to turn a `system`'s physical units into cycles.
    """
    machine, _ = on_system(hardware, system, technology, device, clock_mhz)
    if schedule is None or (isinstance(schedule, str) and "\n" in schedule):
        schedules, schedule = schedule, None
    else:
        schedules = read_text(schedule)
    loaded = as_workload(workload, machine, importing)
    try:
        compiled = compile_workload(
            loaded, machine, effort=effort, options=options or Options(), schedules=schedules
        )
        check_fits(compiled.program)
    except UserError as error:
        raise UserError(f"{schedule or loaded.name}: {error}") from error
    return compiled


def save_compiled(compiled: Compiled, folder: File, emit: str = "asm") -> None:
    """Write the folder that `simulate` takes, with the disassembly and the level `emit` as text."""
    out = program_folder(folder)
    # An old listing would describe another program. An old schedule may be a user's next input.
    stale = [level for level in ("dsl", "graph", "nest") if out.holds_ours(LEVEL_FILES[level])]
    texts = {LEVEL_FILES[level]: compiled.emit(level) for level in {emit, "asm", *stale}}
    out.write(
        {**hardware_files(compiled.hardware, out), **texts, **Executable.of(compiled).files()}
    )
