"""Tensors into and out of the bytes of a program's regions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from diastole.dsa.errors import UserError
from diastole.dsa.isa import Region
from diastole.dsa.program import Program, Slot

Tensors = Mapping[str, npt.NDArray[Any]]


def pack_inputs(program: Program, inputs: Tensors) -> bytes:
    """The contents of `Region.INPUTS`."""
    return _pack("input", program.inputs, inputs, program.region_bytes[Region.INPUTS])


def pack_outputs(program: Program, outputs: Tensors) -> bytes:
    """The contents of `Region.OUTPUTS`, with zeros between the tensors."""
    return _pack("output", program.outputs, outputs, program.region_bytes[Region.OUTPUTS])


def unpack_outputs(program: Program, region: bytes) -> dict[str, npt.NDArray[Any]]:
    """The tensors in the contents of `Region.OUTPUTS`."""
    outputs = {}
    for slot in program.outputs:
        data = region[slot.offset : slot.offset + slot.size_bytes]
        stored = np.frombuffer(data, np.dtype(slot.dtype).newbyteorder("<"))
        outputs[slot.name] = stored.astype(slot.dtype).reshape(slot.shape)
    return outputs


def _pack(role: str, slots: Sequence[Slot], tensors: Tensors, size_bytes: int) -> bytes:
    names = [slot.name for slot in slots]
    if set(tensors) != set(names):
        raise UserError(f"The program has the {role}s {names}, but was given {list(tensors)}.")
    region = bytearray(size_bytes)
    for slot in slots:
        array = np.asarray(tensors[slot.name])
        if array.shape != slot.shape or array.dtype.name != slot.dtype:
            raise UserError(
                f"The {role} {slot.name!r} must be {slot.dtype} of shape {slot.shape}, "
                f"not {array.dtype.name} of shape {array.shape}."
            )
        data = array.astype(array.dtype.newbyteorder("<")).tobytes()
        region[slot.offset : slot.offset + len(data)] = data
    return bytes(region)
