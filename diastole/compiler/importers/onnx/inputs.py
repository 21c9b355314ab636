"""A model's inputs: their shapes, and those that are constant or empty."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from diastole.compiler.importers import fixed_inputs, limits
from diastole.compiler.importers.floating import ops
from diastole.compiler.importers.floating.graph import Value, constant
from diastole.compiler.importers.floating.ops import Shape
from diastole.compiler.importers.onnx import reader
from diastole.compiler.importers.onnx.reader import text
from diastole.dsa.errors import UserError, suggestion

_Declared = list[int | str] | None


@dataclass(frozen=True)
class Inputs:
    values: dict[str, tuple[Value, str]]
    """By name in the file, each input with its element type."""
    sizes: dict[str, int]
    """The size of each named dimension."""
    notes: list[str]
    """What was assumed."""


def read_inputs(
    path: Path, graph: onnx.GraphProto, shapes: Mapping[str, Shape], const: fixed_inputs.Constants
) -> Inputs:
    """An input with an initializer is that constant, unless `const` gives it another value."""
    fixed_inputs.check_names(path, const, [text(info.name) for info in graph.input])
    stored = {tensor.name for tensor in graph.initializer}
    stored.update(tensor.values.name for tensor in graph.sparse_initializer)
    infos = [info for info in graph.input if info.name not in stored or text(info.name) in const]
    types = [_element_type(path, info) for info in infos]
    declared = {text(info.name): reader.declared_shape(info) for info in infos}
    if len(declared) < len(infos) or "" in declared:
        raise reader.damaged(path, "its inputs do not each have a name of their own")
    given = _shapes_of_constants(declared, const) | dict(shapes)
    found, sizes, notes = _input_shapes(path, declared, given)
    values = {}
    for info, name, dtype in zip(infos, declared, types, strict=True):
        value = Value(ops.Source(name, dtype), (), found[name], name)
        if name in const:
            value = constant(fixed_inputs.constant_for(path, name, const[name], value.shape, dtype))
        elif not value.size:
            value = constant(np.zeros(value.shape, dtype))
            notes.append(f"Input {name!r} is empty, so it is left out.")
        values[info.name] = value, dtype
    return Inputs(values, sizes, notes)


def _element_type(path: Path, info: onnx.ValueInfoProto) -> str:
    code = info.type.tensor_type.elem_type
    try:
        dtype = reader.element_type(code) if code else "not a tensor"
    except UserError as error:
        raise UserError(f"{path}: {error}") from error
    if not reader.is_plain(dtype):
        raise UserError(
            f"{path}: input {text(info.name)!r} is {dtype.replace('object', 'strings')}. Export "
            "the model with arrays of ordinary numbers as its inputs."
        )
    return dtype


def _shapes_of_constants(
    declared: Mapping[str, _Declared], const: fixed_inputs.Constants
) -> dict[str, Shape]:
    """A constant with as many dimensions as its input settles those that are dynamic."""
    shapes = {}
    for name, value in const.items():
        sides, shape = declared[name], np.asarray(value, object).shape
        if sides is None:
            shapes[name] = shape
        elif any(isinstance(side, str) for side in sides) and len(sides) == len(shape or (1,)):
            shapes[name] = shape or (1,)
    return shapes


def _input_shapes(
    path: Path, declared: Mapping[str, _Declared], given: Mapping[str, Shape]
) -> tuple[dict[str, Shape], dict[str, int], list[str]]:
    """Every input's shape, the size of each named dimension, and notes on what was assumed.

    A size given for a named dimension holds for all inputs that share the name.
    """
    symbols = {side for shape in declared.values() for side in shape or () if isinstance(side, str)}
    sizes: dict[str, int] = {}
    for name, shape in given.items():
        if name in declared:
            _check_given(path, name, declared[name], shape)
            pairs = zip(declared[name] or (), shape, strict=False)
            sizes |= {side: size for side, size in pairs if isinstance(side, str) and side}
        elif name in symbols and len(shape) == 1 and shape[0] >= 0:
            sizes[name] = shape[0]
        else:
            raise UserError(f"{path}: there is no input {name!r}. {suggestion(name, declared)}")
    shapes = {name: tuple(given[name]) for name in declared if name in given}
    notes, open_inputs = [], []
    for name, sides in declared.items():
        if name in shapes:
            continue
        known = [sizes.get(side, side) if isinstance(side, str) else side for side in sides or ()]
        if len(known) > 1 and isinstance(batch := known[0], str):
            known[0] = 1
            sizes |= {batch: 1} if batch else {}
            notes.append(f"Input {name!r} is given a batch of 1; --shape sets another.")
        if sides is None or any(isinstance(side, str) for side in known):
            open_inputs.append((name, known))
        shapes[name] = tuple(side for side in known if isinstance(side, int))
    if open_inputs:
        wanted = " ".join(
            f"--shape {name}="
            + "x".join(f"<{s or 'N'}>" if isinstance(s, str) else str(s) for s in known or [""])
            for name, known in open_inputs
        )
        raise UserError(f"{path}: the model has dynamic dimensions. Fix them with {wanted}.")
    for name, shape in shapes.items():
        limits.check_shape(f"{path}: input {name!r}", shape)
    return shapes, sizes, notes


def _check_given(path: Path, name: str, declared: _Declared, shape: Shape) -> None:
    """Some exporters write a dynamic dimension as 0, so that one may be given any size."""
    sides = list(shape) if declared is None else declared
    fits = len(sides) == len(shape) and all(
        size >= 0 and (isinstance(side, str) or side in (0, size))
        for side, size in zip(sides, shape, strict=True)
    )
    if not fits:
        raise UserError(
            f"{path}: input {name!r} has shape {[side or '?' for side in sides]}, so it cannot be "
            f"{list(shape)}. Give a size for each dimension, and keep the fixed ones."
        )
