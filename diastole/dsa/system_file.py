"""A memory system as a TOML file: a `[memory.NAME]` table for each memory."""

import dataclasses
import math
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from diastole.dsa import bus
from diastole.dsa.errors import UserError, suggestion
from diastole.dsa.files import read_toml
from diastole.dsa.hardware import Hardware
from diastole.dsa.knobs import MEMORY_KNOBS, Number, Switch
from diastole.dsa.system import BUFFERS, WRITTEN_BUFFERS, Memory, System

FORMAT_VERSION = 1
SYSTEMS = {path.stem: path for path in sorted(Path(__file__).with_name("systems").glob("*.toml"))}
"""The systems that come with Diastole, by name."""

SETTINGS: Mapping[str, Number | Switch] = {
    "size_kib": Number(0, 1 << 40, "its size", whole=False),
    "size_mib": Number(0, 1 << 30, "its size", whole=False),
    "writable": Switch("the accelerator may write to it"),
    "latency_cycles": Number(1, bus.MOST_WAIT_CYCLES, "from a request to its answer"),
    "latency_ns": Number(0, 10**6, "from a request to its answer", whole=False),
    "bytes_per_cycle": Number(bus.LEAST_BYTES_PER_CYCLE, 1024, "its bandwidth", whole=False),
    "gb_per_s": Number(0.0001, 10**4, "its bandwidth", whole=False),
    "shared_bandwidth": Switch("reads and writes share the bandwidth"),
    "outstanding_bursts": Number(1, 4096, "bursts that it works on at once, each way"),
    "burst_cycles": Number(0, bus.MOST_WAIT_CYCLES, "what each burst costs"),
    "burst_ns": Number(0, 10**6, "what each burst costs", whole=False),
    "pj_per_byte": Number(0, 10**6, "the energy of reading or writing a byte", whole=False),
}
"""What a memory's table may have beside `holds`."""
_PHYSICAL = {
    "latency_cycles": "latency_ns",
    "bytes_per_cycle": "gb_per_s",
    "burst_cycles": "burst_ns",
}
_ALTERNATIVES = {**_PHYSICAL, "size_kib": "size_mib"}


@dataclass(frozen=True)
class MemoryTable:
    """One memory as its file gives it."""

    name: str
    holds: tuple[str, ...]
    settings: tuple[tuple[str, float], ...]

    def at(self, clock_mhz: float) -> Memory:
        """The memory in cycles of that clock. Times are rounded up."""
        given: dict[str, Any] = dict(self.settings)
        for in_cycles, physical in _PHYSICAL.items():
            if physical not in given:
                continue
            if physical == "gb_per_s":
                given[in_cycles] = given.pop(physical) * 1000 / clock_mhz
            else:
                given[in_cycles] = math.ceil(round(given.pop(physical) * clock_mhz / 1000, 6))
        for key, unit_bytes in (("size_kib", 1 << 10), ("size_mib", 1 << 20)):
            if key in given:
                given["size_bytes"] = int(given.pop(key) * unit_bytes)
        given["latency_cycles"] = max(given["latency_cycles"], 1)
        return Memory(name=self.name, holds=self.holds, **given)


@dataclass(frozen=True)
class SystemFile:
    """A system before a clock is known. It is hashable, and its `repr` is stable."""

    name: str
    memories: tuple[MemoryTable, ...]

    def needed_knobs(self) -> dict[str, str]:
        """The switches that a machine needs for this system at any clock, each with the reason."""
        return System(self.name, tuple(table.at(1000) for table in self.memories)).needed_knobs()

    def at(self, clock_mhz: float) -> System:
        """The system in cycles of that clock."""
        memories = tuple(table.at(clock_mhz) for table in self.memories)
        for memory in memories:
            where = f"At {clock_mhz:g} MHz, the memory {memory.name} of {self.name}"
            way_out = "Check the units in its file, or use a slower clock."
            longest = max(memory.latency_cycles, memory.burst_cycles)
            if longest > bus.MOST_WAIT_CYCLES:
                raise UserError(
                    f"{where} waits {longest:,} cycles, and the limit is "
                    f"{bus.MOST_WAIT_CYCLES:,}. {way_out}"
                )
            if memory.bytes_per_cycle < bus.LEAST_BYTES_PER_CYCLE:
                raise UserError(
                    f"{where} moves {memory.bytes_per_cycle:.2g} bytes a cycle, and the least is "
                    f"1/{1 / bus.LEAST_BYTES_PER_CYCLE:g}. {way_out}"
                )
        return System(self.name, memories)


def load_system(source: str | os.PathLike[str]) -> SystemFile:
    """One of `SYSTEMS` by name, or else the system in a file."""
    path = SYSTEMS.get(source, Path(source)) if isinstance(source, str) else Path(source)
    if not os.path.exists(path):
        raise UserError(
            f"There is no system {os.fspath(source)!r}, and no such file. "
            f"{suggestion(os.fspath(source), SYSTEMS)}"
        )
    tables = read_toml(path)
    try:
        return SystemFile(path.stem, _memories(tables))
    except UserError as error:
        raise UserError(f"{path}: {error}") from error


def apply_system(
    source: SystemFile | str | os.PathLike[str],
    hardware: Hardware,
    clock_mhz: float,
    fixed: Collection[str] = (),
) -> tuple[Hardware, tuple[str, ...]]:
    """`hardware` on a system, with the knobs that it needs turned on, and notes that say so.

    `fixed` names the knobs that the user has set. Those that contradict the system are refused.
    """
    described = source if isinstance(source, SystemFile) else load_system(source)
    system = described.at(clock_mhz)
    for name in MEMORY_KNOBS:
        if name in fixed:
            raise UserError(
                f"{name} describes the memory, and so does the system {system.name}. Leave one "
                "out, or change the figure in a copy of the system's file."
            )
    missing = {
        name: reason
        for name, reason in system.needed_knobs().items()
        if not getattr(hardware, name)
    }
    for name, reason in missing.items():
        if name in fixed:
            raise UserError(
                f"The system {system.name} needs {name}, because {reason}, but {name} is set to "
                "off. Leave that setting out, or use another system."
            )
    notes = tuple(
        f"The system {system.name} turns {name} on, because {reason}."
        for name, reason in missing.items()
    )
    return hardware.replace(**dict.fromkeys(missing, True)).with_system(system), notes


def system_from_json(saved: Mapping[str, Any]) -> System:
    """The system that `dataclasses.asdict` wrote."""
    memories = (Memory(**each) for each in saved["memories"])
    return System(
        saved["name"], tuple(dataclasses.replace(each, holds=(*each.holds,)) for each in memories)
    )


def _memories(tables: Mapping[str, Any]) -> tuple[MemoryTable, ...]:
    version = tables.get("version", FORMAT_VERSION)
    if str(version).strip() not in (f"{FORMAT_VERSION}", f"{FORMAT_VERSION}.0"):
        raise UserError(
            f"version = {version!r}, but this release reads only version = {FORMAT_VERSION}. "
            "Correct it, or use the release that wrote the file."
        )
    example = "Each memory has a table with its name, such as [memory.flash]."
    for key in tables:
        if key not in ("version", "memory"):
            raise UserError(f"a system file has no {key!r}. {example}")
    named = tables.get("memory")
    if not (isinstance(named, dict) and named and all(type(t) is dict for t in named.values())):
        raise UserError(f"it does not name its memories. {example}")
    memories = []
    for name, table in named.items():
        try:
            memories.append(_memory(name, table))
        except UserError as error:
            raise UserError(f"in [memory.{name}]: {error}") from error
    for buffer in BUFFERS:
        holders = [memory.name for memory in memories if buffer in memory.holds]
        if not holders:
            raise UserError(f"no memory holds the {buffer}. Add it to the `holds` of one.")
        if len(holders) > 1:
            raise UserError(f"{' and '.join(holders)} both hold the {buffer}. Keep it in one.")
    return tuple(memories)


def _memory(name: str, table: Mapping[str, Any]) -> MemoryTable:
    settings = {key: _setting(key, value) for key, value in table.items() if key != "holds"}
    for one, other in _ALTERNATIVES.items():
        if one in settings and other in settings:
            raise UserError(f"it has both {one} and {other}. Keep one.")
    for key in ("latency_cycles", "bytes_per_cycle"):
        if key not in settings and _PHYSICAL[key] not in settings:
            raise UserError(f"it needs {key} or {_PHYSICAL[key]}.")
    holds = _holds(table.get("holds"))
    for buffer in WRITTEN_BUFFERS:
        if buffer in holds and not settings.get("writable", True):
            raise UserError(
                f"it is not writable, but holds the {buffer}, which the accelerator writes. "
                f"Put the {buffer} in another memory."
            )
    return MemoryTable(name, holds, tuple(sorted(settings.items())))


def _setting(key: str, value: object) -> float:
    if key not in SETTINGS:
        stem = key.lower().partition("_")[0]
        with_units = [known for known in SETTINGS if known.partition("_")[0] == stem]
        if key.lower().startswith("bandwidth"):
            with_units = ["bytes_per_cycle", "gb_per_s"]
        if with_units:
            raise UserError(f"a memory has no {key!r}. Use {' or '.join(with_units)}.")
        raise UserError(f"a memory has no {key!r}. {suggestion(key.lower(), ('holds', *SETTINGS))}")
    setting = SETTINGS[key]
    return setting.parse(key, value) if isinstance(value, str) else setting.check(key, value)


def _holds(value: object) -> tuple[str, ...]:
    names = value.replace(",", " ").split() if isinstance(value, str) else value
    if not isinstance(names, list) or not names:
        raise UserError(
            f'it needs a line such as holds = ["constants"], with some of {", ".join(BUFFERS)}.'
        )
    held = [str(name).strip().lower() for name in names]
    for name in held:
        if name not in BUFFERS:
            raise UserError(f"holds has {name!r}, which is no region. {suggestion(name, BUFFERS)}")
    return tuple(buffer for buffer in BUFFERS if buffer in held)
