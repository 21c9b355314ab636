"""The folder `soc` of an export: gateware, firmware, memory contents and the two scripts."""

import importlib.metadata
import json
import sys
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from diastole.dsa.cost.devices import SOC_CLOCK_MHZ, Board
from diastole.dsa.errors import UserError, install_command
from diastole.dsa.program import Slot
from diastole.dsa.registers import BASE_ALIGNMENT
from diastole.dsa.system import BUFFERS
from diastole.rtl.names import DEFAULT_PREFIX
from diastole.sim.handoff.export import Job, Scaling, identifiers, image, machine_of, rendered
from diastole.sim.soc import design as soc_design
from diastole.sim.soc.build import memory_file
from diastole.sim.soc.design import DRAM_BYTES, ON_CHIP, ORIGINS, Design
from diastole.sim.timing import time_program
from diastole.sim.verilator.cache import Log, cache_folder, digest, provide
from diastole.sim.verilator.processes import python_environment, run_all

FORMAT_VERSION = 1
FOLDER = "soc"
_HERE = Path(__file__).parent
_PACKAGES = ("litex", "litedram", "litex-boards", "migen", "pythondata-cpu-vexriscv", "ziglang")
_MOST_SIMULATED_BYTES = 256 << 20
_PROBE_BYTES = 3 * BASE_ALIGNMENT


def require_tools() -> list[str]:
    """The versions of the extra's packages."""
    try:
        return [importlib.metadata.version(name) for name in _PACKAGES]
    except importlib.metadata.PackageNotFoundError as error:
        raise UserError(
            f"An SoC needs {error.name}, which is not installed. Run {install_command('soc')}."
        ) from error


def gateware(design: Design, log: Log) -> Path:
    """A folder in the cache with what LiteX makes of `design`."""
    sources = [(_HERE / f"{name}.py").read_bytes() for name in ("bridge", "design", "gateware")]

    def fill(folder: Path) -> None:
        log("Generating the SoC ...")
        command = [sys.executable, "-m", "diastole.sim.soc.gateware", json.dumps(asdict(design))]
        run_all([command], folder, env=python_environment())

    key = digest(asdict(design), require_tools(), *sources)
    return provide(cache_folder() / "soc" / key, fill, log)


class Placement:
    """Every job's buffers in one memory: all that is only read, then all that is written."""

    def __init__(self, jobs: Mapping[str, Job]) -> None:
        self.jobs = dict(zip(identifiers(jobs), jobs.values(), strict=True))
        self.hardware = machine_of(jobs)
        self.contents: dict[tuple[str, str], bytes] = {}
        self.sizes: dict[tuple[str, str], int] = {}
        for name, job in self.jobs.items():
            code = image(job.program)[0]
            self.contents |= {(name, "program"): code, (name, "constants"): job.program.constants}
            sizes = (len(code), *job.program.region_bytes)
            self.sizes |= {
                (name, buffer): size for buffer, size in zip(BUFFERS, sizes, strict=True)
            }
        self.offsets: dict[tuple[str, str], int] = {}
        end = 0
        for key in sorted(self.sizes, key=lambda key: key not in self.contents):
            self.offsets[key] = end
            end += self.sizes[key] + -self.sizes[key] % BASE_ALIGNMENT
        self.probe_offset = min(self.offsets[key] for key in self.sizes.keys() - self.contents)
        self.size_bytes = max(end, self.probe_offset + _PROBE_BYTES)

    def preloaded(self) -> bytes:
        """The start of the memory, with every program and its constants in place."""
        memory = bytearray(self.probe_offset)
        for key, contents in self.contents.items():
            memory[self.offsets[key] : self.offsets[key] + len(contents)] = contents
        return bytes(memory)


def soc_files(
    placement: Placement, memory: str, board: Board | None, log: Log, prefix: str = DEFAULT_PREFIX
) -> dict[str, str | bytes]:
    """The SoC's part of an export, by file name. Without a board it is for simulation."""
    generated = gateware(soc_for(placement, memory, board, prefix), log)
    files: dict[str, str | bytes] = {
        path.relative_to(generated).as_posix(): path.read_bytes()
        for path in sorted(generated.rglob("[!.]*"))
        if path.is_file()
    }
    layout = _layout(placement, memory, board)
    if memory == ON_CHIP:
        word_bytes = placement.hardware.bus_bytes
        files["soc_buffers.init"] = memory_file(placement.preloaded(), word_bytes)
    else:
        files |= {_upload(*key): contents for key, contents in placement.contents.items()}
    facts = {"layout": layout, "board": board, "registers_origin": soc_design.REGISTERS_ORIGIN}
    files |= rendered(_HERE / "files", facts, prefix)
    files |= {name: (_HERE / name).read_bytes() for name in ("build.py", "host.py")}
    files["soc.json"] = json.dumps(layout, indent=2) + "\n"
    return {f"{FOLDER}/{name}": contents for name, contents in files.items()}


def soc_for(placement: Placement, memory: str, board: Board | None, prefix: str) -> Design:
    """The SoC that holds the placed jobs."""
    hardware, ram_bytes = placement.hardware, placement.size_bytes
    if ram_bytes > DRAM_BYTES.get(memory, _MOST_SIMULATED_BYTES):
        raise UserError(f"The buffers take {ram_bytes:,} bytes, more than the SoC's {memory} has.")
    if board is None:  # A few sizes serve all programs, so that they share a simulator.
        ram_bytes = 1 << max(22, (ram_bytes - 1).bit_length())
    return Design(
        board=board.name if board else None,
        memory=memory,
        ram_bytes=ram_bytes if memory == ON_CHIP else 0,
        bus_bytes=hardware.bus_bytes,
        address_bits=hardware.axi_address_bits,
        accelerator=f"{prefix}_top",
    )


def _upload(name: str, buffer: str) -> str:
    return f"images/{name}.{buffer}.bin"


def _layout(placement: Placement, memory: str, board: Board | None) -> dict[str, Any]:
    """What the firmware and the scripts know of the export."""
    origin = ORIGINS[memory]

    def tensor(slot: Slot, job: Job) -> dict[str, Any]:
        return asdict(slot) | job.scalings.get(slot.name, Scaling())._asdict()

    def program(name: str, job: Job) -> dict[str, Any]:
        addresses = {buffer: origin + placement.offsets[name, buffer] for buffer in BUFFERS}
        uploaded = () if memory == ON_CHIP else ("program", "constants")
        return {
            "cycles": time_program(job.program).cycles,
            "buffers": {
                buffer: {"address": address, "size_bytes": placement.sizes[name, buffer]}
                for buffer, address in addresses.items()
            },
            "uploads": {_upload(name, buffer): addresses[buffer] for buffer in uploaded},
            "inputs": [tensor(slot, job) for slot in job.program.inputs],
            "outputs": [tensor(slot, job) for slot in job.program.outputs],
        }

    programs = {name: program(name, job) for name, job in placement.jobs.items()}
    return {
        "version": FORMAT_VERSION,
        "export_id": int(digest(programs, *placement.contents.values())[:8], 16),
        "board": board.name if board else None,
        "nextpnr": board.nextpnr_options if board else (),
        "clock_mhz": SOC_CLOCK_MHZ,
        "baud_rate": soc_design.BAUD_RATE,
        "memory": memory,
        "probe_address": origin + placement.probe_offset,
        "programs": programs,
    }
