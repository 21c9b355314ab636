"""Naming a machine: by preset, by file or by its knobs."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TypeAlias

from diastole.api import File
from diastole.dsa import cost, hardware_file
from diastole.dsa.cost.technology_file import load_process
from diastole.dsa.errors import UserError, suggestion
from diastole.dsa.files import write_atomic
from diastole.dsa.hardware import PRESETS, Hardware
from diastole.dsa.system_file import apply_system, load_system

Machine: TypeAlias = Hardware | Mapping[str, float] | File | None
"""A `Hardware`, its knobs, a TOML file or a preset's name. None is ref16."""


def load_hardware(source: Machine = None, /, **knobs: float) -> Hardware:
    """The machine `source`, with `knobs` changed."""
    if source is None or isinstance(source, Hardware):
        return (source or Hardware()).replace(**knobs)
    if isinstance(source, Mapping):
        return Hardware(**{**source, **knobs})
    name = os.fspath(source)
    if name in PRESETS:
        return PRESETS[name].replace(**knobs)
    if name.isalnum() and not Path(name).exists():
        raise UserError(f"{name}: there is no such file or preset. {suggestion(name, PRESETS)}")
    if Path(name).is_dir():
        raise UserError(
            f"{name}: this is a folder. Name a hardware file, such as a study's recommended.toml."
        )
    return hardware_file.load_hardware(source, knobs)


def save_hardware(hardware: Hardware, path: File) -> None:
    """Write the TOML file that `load_hardware` and `--hw` read."""
    write_atomic(path, hardware_file.format_hardware(hardware))


def on_system(
    hardware: Machine,
    system: File | None,
    technology: File | None = None,
    device: str | None = None,
    clock_mhz: float | None = None,
    fixed: Collection[str] = (),
) -> tuple[Hardware, tuple[str, ...]]:
    """The machine behind a memory system at its own clock, and notes on the knobs turned on.

    The user has set the knobs `fixed`, and those in a mapping: the system may not change them.
    """
    machine = load_hardware(hardware)
    if system is None:
        return machine, ()
    described = load_system(system)
    built = machine.replace(**dict.fromkeys(described.needed_knobs(), True))
    clock_mhz = cost.check_clock(built, load_process(technology, device), clock_mhz)
    fixed = {*fixed, *(hardware if isinstance(hardware, Mapping) else ())}
    return apply_system(described, machine, clock_mhz, fixed)
