"""A compiled program: instructions, constants and a memory map for one machine."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from diastole.dsa.hardware import Hardware
from diastole.dsa.isa import Instruction

REGION_ALIGNMENT = 4096
TENSOR_ALIGNMENT = 64


def tensor_alignment(hardware: Hardware) -> int:
    """Tensors start at multiples of this, and regions are multiples of it: whole bus beats."""
    return max(TENSOR_ALIGNMENT, hardware.bus_bytes)


@dataclass(frozen=True)
class Slot:
    """A dense row-major tensor in the region of inputs or of outputs."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    """int8, int16 or int32."""
    offset: int

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


@dataclass(frozen=True, eq=False)
class Program:
    """What the accelerator runs from the start command to the interrupt."""

    hardware: Hardware
    instructions: tuple[Instruction, ...]
    """Ends with `Halt`."""
    region_bytes: tuple[int, ...]
    """The size of each `Region`, in that order."""
    inputs: tuple[Slot, ...]
    outputs: tuple[Slot, ...]
    pack: Callable[[], bytes]
    """Builds the constants. Timing a program never calls it."""
    layer_names: tuple[str, ...] = ("program",)
    layer_starts: tuple[int, ...] = (0,)
    """The index of each layer's first instruction: rising. A repeat may span several layers."""
    setup: tuple[Instruction, ...] = ()
    """Run once before the first run, and again to reset. Empty, or it ends with `Halt`.

    It may load constants and write the workspace. The workspace and the on-chip memories keep
    their contents from it to the first run, and from each run to the next.
    """
    weight_densities: Callable[[], tuple[float, ...]] = tuple
    """For each layer, the share of its MACs that no zero weight spares. Empty if none is known."""

    @cached_property
    def constants(self) -> bytes:
        """The contents of `Region.CONSTANTS`."""
        return self.pack()

    @cached_property
    def setup_program(self) -> "Program | None":
        """The set-up as a program of its own, with the same regions and no tensors."""
        if not self.setup:
            return None
        return Program(
            self.hardware,
            self.setup,
            self.region_bytes,
            (),
            (),
            lambda: self.constants,
            ("set-up",),
        )
