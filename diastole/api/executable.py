"""A compiled workload as the simulators need it, in memory or in a folder."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from diastole.api import File
from diastole.compiler.dsl.workload import Workload
from diastole.compiler.host import Host
from diastole.compiler.layers import LayerReport
from diastole.compiler.pipeline import Compiled
from diastole.dsa import bundle
from diastole.dsa.errors import UserError
from diastole.dsa.hardware import Hardware
from diastole.dsa.program import Program
from diastole.dsa.system_fit import check_fits
from diastole.sim.timing import Timing, time_program


@dataclass(frozen=True)
class Executable:
    """A program, the host's steps around it, and what is known of its layers."""

    name: str
    program: Program
    timing: Timing
    macs: int
    layers: tuple[LayerReport, ...]
    host: Host | None
    notes: tuple[str, ...]
    meaningful: bool
    error: float | None = None
    """The measured error of a calibrated model."""
    workload: Workload | None = None
    """What was compiled. A folder does not keep it."""

    @property
    def cycles(self) -> int:
        return self.timing.cycles

    @property
    def host_macs(self) -> int:
        return self.host.macs if self.host else 0

    @property
    def host_ops(self) -> list[str]:
        return self.host.ops if self.host else []

    @staticmethod
    def of(compiled: Compiled, hardware: Hardware | None = None) -> "Executable":
        """What `compiled` holds. It is refused unless it is for `hardware`, if that is given."""
        workload = compiled.workload
        if hardware not in (None, compiled.hardware):
            raise UserError(f"{workload.name} was compiled for other hardware. Compile it again.")
        return Executable(
            workload.name,
            compiled.program,
            compiled.timing,
            compiled.macs,
            compiled.layers,
            workload.host,
            (*workload.notes, *compiled.notes),
            workload.meaningful,
            workload.error,
            workload,
        )

    def description(self) -> dict[str, Any]:
        """What a folder keeps beside the program."""
        return {
            "name": self.name,
            "macs": self.macs,
            "layers": [asdict(layer) for layer in self.layers],
            "host": self.host and self.host.to_json(),
            "notes": list(self.notes),
            "meaningful": self.meaningful,
            "error": self.error,
        }

    def files(self) -> dict[str, bytes]:
        """What a folder holds, by name."""
        return bundle.files(self.program, self.description())

    @staticmethod
    def load(folder: File, hardware: Hardware | None = None) -> "Executable":
        """What `files` gave. `hardware` may differ from its own only in the external memory."""
        program, extra = bundle.load(Path(folder), hardware)
        check_fits(program)
        timing = time_program(program)
        try:
            layers = [LayerReport(**layer) for layer in extra["layers"]]
            return Executable(
                extra["name"],
                program,
                timing,
                extra["macs"],
                tuple(_retimed(layers, program, timing)),
                extra["host"] and Host.from_json(extra["host"]),
                tuple(extra["notes"]),
                extra["meaningful"],
                extra.get("error"),
            )
        except (KeyError, TypeError) as error:
            raise UserError(
                f"{folder}: it does not describe its workload as this release does ({error}). "
                "Run `diastole compile` again."
            ) from error


def _retimed(layers: list[LayerReport], program: Program, timing: Timing) -> Iterator[LayerReport]:
    """The layers under the program's memory. Their bounds stay those that they were compiled with.

    A layer may be several parts of the program.
    """
    causes: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for name, part in zip(program.layer_names, timing.layers, strict=True):
        causes[name].update(part.causes)
    for layer in layers:
        spent = causes[layer.name]
        yield replace(layer, cycles=spent.total(), causes=dict(spent))
