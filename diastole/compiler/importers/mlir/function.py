"""Translate the operations of one MLIR function on integer tensors."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from xdsl.dialects.builtin import DYNAMIC_INDEX, DenseIntOrFPElementsAttr, IntegerAttr, TensorType
from xdsl.ir import SSAValue
from xdsl.ir.affine import AffineExpr
from xdsl.utils.exceptions import VerifyException

from diastole import dsl
from diastole.compiler.importers import limits
from diastole.compiler.importers.mlir import loops, scalars
from diastole.compiler.importers.mlir.loops import STORAGE, Array, Running
from diastole.compiler.importers.mlir.scalars import Scalar
from diastole.compiler.importers.mlir.syntax import ELEMENTWISE, INDEXED, WINDOWS, Source
from diastole.compiler.quantized.movement import crop, pad
from diastole.dsa.errors import UserError, suggestion

_PASSIVE = ("func.return", "linalg.yield", "linalg.index", "tensor.yield")


def translate_function(
    path: Path, source: Source, shapes: Mapping[str, tuple[int, ...]]
) -> dsl.Workload:
    """Arguments become inputs under their own names, and results `result0`, `result1`..."""
    _refuse_unsupported(path, source)
    function = source.function
    block, translator = function.body.blocks[0], _Translator()
    operation, inputs = function, []
    names = [argument.name_hint or "arg" for argument in block.args]
    # xDSL drops numbers from names, so %arg0 and %arg1 may both be `arg`.
    names = [f"{n}{i}" if n == "arg" or names.count(n) > 1 else n for i, n in enumerate(names)]
    try:
        for name in set(shapes) - set(names):
            raise UserError(f"there is no argument {name!r}. {suggestion(name, names)}")
        for name, argument in zip(names, block.args, strict=True):
            inputs.append(translator.declare(name, argument, shapes.get(name)))
        for number, operation in enumerate(block.ops):
            name = f"{operation.name.split('.')[-1]}_{number}"
            with dsl.layer(name):
                translator.translate(name, operation)
        if operation.name != "func.return" or not operation.operands:
            raise UserError("the function must end by returning a tensor.")
        outputs = {
            f"result{number}": translator.array(value).stored(f"result{number}")
            for number, value in enumerate(operation.operands)
        }
        return dsl.Workload(outputs, name=path.stem, inputs=inputs)
    except UserError as error:
        raise UserError(f"{path}:{source.line(operation)}: {operation.name}: {error}") from error


def _refuse_unsupported(path: Path, source: Source) -> None:
    problems = []
    for operation in source.function.walk():
        name = getattr(getattr(operation, "op_name", None), "data", operation.name)
        try:
            if name not in (*_HANDLERS, *_PASSIVE, "func.func"):
                raise UserError("it has no translation.")
            arguments = operation.body.blocks[0].args if name == "func.func" else ()
            for value in (*arguments, *operation.results):
                _element_bits(value.type)
            if name not in (*_PASSIVE, "func.func"):
                # Unlike `verify`, this does not print the whole module on a failure.
                operation.verify_()
        except (UserError, VerifyException, ValueError, IndexError) as error:
            cause = str(error).strip().split("\n")[0]
            problems.append(f"line {source.line(operation)}: {name}: {cause}")
    if problems:
        raise UserError(f"{path}: these operations cannot be imported:\n  " + "\n  ".join(problems))


def _element_bits(kind: Any) -> int:
    if not isinstance(kind, TensorType):
        if kind.name == "memref":
            raise UserError("it takes a memref. Import the function before bufferization.")
        return scalars.width(kind)
    bits = scalars.width(kind.element_type)
    if bits not in STORAGE or str(kind.element_type).startswith("u"):
        raise UserError(f"tensors hold i1, i8, i16 or i32, not {kind.element_type}.")
    return bits


def _attribute(operation: Any, name: str) -> Any:
    return operation.properties.get(name, operation.attributes.get(name))


def _identity(rank: int) -> list[AffineExpr]:
    return [AffineExpr.dimension(d) for d in range(rank)]


class _Translator:
    def __init__(self) -> None:
        self.values: dict[SSAValue, Array | Scalar] = {}

    def declare(self, name: str, argument: Any, given: tuple[int, ...] | None) -> dsl.Tensor:
        is_tensor, bits = isinstance(argument.type, TensorType), _element_bits(argument.type)
        declared = argument.type.get_shape() if is_tensor else ()
        shape = declared if given is None else given
        fits = all(d in (DYNAMIC_INDEX, size) for d, size in zip(declared, shape, strict=False))
        if DYNAMIC_INDEX in shape or len(shape) != len(declared) or not fits:
            raise UserError(f"{name} is {argument.type}. Fix its sizes with --shape {name}=AxB.")
        limits.check_shape(name, shape)
        tensor = dsl.input(name, shape, STORAGE.get(bits, dsl.i32))
        self.values[argument] = (
            Array(shape, bits, tensor) if is_tensor else Scalar(tensor[()], bits)
        )
        return tensor

    def array(self, name: SSAValue) -> Array:
        if name not in self.values:
            raise UserError("it uses a value before that is defined.")
        value = self.values[name]
        return value if isinstance(value, Array) else Array((), value.bits, value)

    def scalar(self, name: SSAValue) -> Scalar:
        if self.array(name).shape:
            raise UserError("it takes a scalar where it is given a tensor.")
        return self.array(name).read(())

    def sizes(self, static: Sequence[int], dynamic: Sequence[SSAValue]) -> tuple[int, ...]:
        """A list of sizes with its gaps filled from operands."""
        numbers = [self.scalar(name).number for name in dynamic]
        known = [number for number in numbers if number is not None]
        if len(known) != list(static).count(DYNAMIC_INDEX):
            raise UserError("a size depends on data. Make it a constant.")
        return tuple(known.pop(0) if size == DYNAMIC_INDEX else size for size in static)

    def translate(self, name: str, operation: Any) -> None:
        if operation.name in _PASSIVE:
            return
        made = _HANDLERS[operation.name](self, name, operation)
        results = made if isinstance(made, list) else [made]
        if len(results) != len(operation.results):
            raise UserError(f"it must have {len(results)} results.")
        for result, value in zip(operation.results, results, strict=True):
            self.values[result] = value
            shape = self.array(result).shape
            limits.check_shape("its result", shape)
            declared = result.type.get_shape() if isinstance(result.type, TensorType) else ()
            fitted = tuple(
                e if d == DYNAMIC_INDEX else d for d, e in zip(declared, shape, strict=False)
            )
            if (len(declared), fitted, _element_bits(result.type)) != (
                len(shape),
                shape,
                value.bits,
            ):
                raise UserError(
                    f"it gives i{value.bits} of shape {list(shape)}, not {result.type}."
                )

    def operands(self, operation: Any, *counts: int) -> list[Array]:
        if len(operation.operands) not in counts:
            raise UserError(f"it takes {counts[0]} operands, not {len(operation.operands)}.")
        return [self.array(operand) for operand in operation.operands]

    def constant(self, name: str, operation: Any) -> Array | Scalar:
        kind, bits = operation.result.type, _element_bits(operation.result.type)
        if isinstance(operation.value, IntegerAttr):
            return loops.literal(operation, bits)
        if not isinstance(operation.value, DenseIntOrFPElementsAttr):
            raise UserError("its values are not in the file. Print them as dense<...>.")
        values = np.array(operation.value.get_values(), np.int64).astype(STORAGE[bits].value)
        values = values & 1 if bits == 1 else values
        shape = kind.get_shape()
        if not values.size or np.ptp(values.astype(np.int64)):
            return _whole(dsl.constant(values.reshape(shape), name=name), bits)
        if bits == 8 and len(shape) > 1:
            # One repeated byte usually stands in for weights, which should cost what real ones do.
            filled = np.broadcast_to(values[0], shape)
            return _whole(dsl.lazy_constant(name, shape, dsl.i8, filled.view), bits)
        return Array(shape, bits, Scalar.of(int(values[0]), bits))

    def arithmetic(self, name: str, operation: Any) -> Array | Scalar:
        kind = operation.results[0].type
        bits, predicate = _element_bits(kind), loops.predicate_of(operation)
        arrays = [self.array(operand) for operand in operation.operands]

        def element(*at: dsl.Axis) -> Scalar:
            operands = [array.read(at if array.shape else ()) for array in arrays]
            return scalars.apply(operation.name, operands, bits, predicate)

        is_tensor = isinstance(kind, TensorType)
        return loops.define(name, arrays[-1].shape, bits, element) if is_tensor else element()

    def empty(self, name: str, operation: Any) -> Array:
        kind, bits = operation.results[0].type, _element_bits(operation.results[0].type)
        return Array(self.sizes(kind.get_shape(), operation.operands), bits, Scalar.of(0, bits))

    def dimension(self, name: str, operation: Any) -> Scalar:
        shape, (d,) = (
            self.array(operation.source).shape,
            self.sizes([DYNAMIC_INDEX], [operation.index]),
        )
        if not 0 <= d < len(shape):
            raise UserError(f"the shape {list(shape)} has no dimension {d}.")
        return Scalar.of(shape[d], 32)

    def fill(self, name: str, operation: Any) -> Array:
        _, out = self.operands(operation, 2)
        value = self.scalar(operation.operands[0])
        return Array(out.shape, out.bits, Scalar(value.signed, out.bits))

    def reshape(self, name: str, operation: Any) -> Array:
        x, shape = self.array(operation.operands[0]), operation.results[0].type.get_shape()
        if operation.name == "tensor.cast":
            return x
        if operation.name == "tensor.collapse_shape":
            groups = ([d.value.data for d in group] for group in operation.reassociation)
            shape = [math.prod(x.shape[group[0] : group[-1] + 1]) for group in groups if group]
        sizes = [-1 if size == DYNAMIC_INDEX else size for size in shape]
        return _whole(dsl.reshape(x.stored(name), sizes), x.bits)

    def padded(self, name: str, operation: Any) -> Array:
        x, block = self.array(operation.source), operation.region.blocks[0]
        low = self.sizes(operation.static_low.get_values(), operation.low)
        high = self.sizes(operation.static_high.get_values(), operation.high)
        value = loops.run_block(block, [None] * len(block.args), 0, self.values, ())
        if not isinstance(value, Scalar) or value.number is None:
            raise UserError("it must pad with a constant.")
        if not len(low) == len(high) == len(x.shape):
            raise UserError("it needs a low and a high width for each dimension.")
        widths = list(zip(low, high, strict=True))
        return _whole(pad(name, x.stored(name), widths, value.number), x.bits)

    def sliced(self, name: str, operation: Any) -> Array:
        x = self.array(operation.source)
        starts, shape, steps = (
            self.sizes(getattr(operation, f"static_{part}").get_values(), getattr(operation, part))
            for part in ("offsets", "sizes", "strides")
        )
        taken, declared = crop(name, x.stored(name), starts, shape, steps), operation.result.type
        if declared.get_num_dims() != len(shape):
            taken = dsl.reshape(taken, declared.get_shape())
        return _whole(taken, x.bits)

    def concatenated(self, name: str, operation: Any) -> Array:
        parts = [self.array(operand).stored(name) for operand in operation.operands]
        joined = dsl.concatenate(parts, operation.dim.value.data, name=name)
        return _whole(joined, _element_bits(operation.results[0].type))

    def moved(self, name: str, operation: Any) -> Array:
        """A copy, transposition or broadcast."""
        x, out = self.operands(operation, 2)
        order = list(range(len(out.shape)))
        if operation.name == "linalg.transpose":
            permutation = list(operation.permutation.get_values())
            order = sorted(range(len(permutation)), key=permutation.__getitem__)
        elif operation.name == "linalg.broadcast":
            order = [d for d in order if d not in operation.dimensions.get_values()]
        maps = [[AffineExpr.dimension(d) for d in order], _identity(len(out.shape))]
        return loops.structured(
            name, [x], out, maps, len(out.shape), lambda read, *_: Scalar(read[0].signed, out.bits)
        )

    def elementwise(self, name: str, operation: Any) -> Array:
        *inputs, out = self.operands(operation, 3)
        rank, how = len(out.shape), ELEMENTWISE[operation.name]
        maps = [_identity(rank)] * 3
        return loops.structured(
            name, inputs, out, maps, rank, lambda read, *_: scalars.apply(how, read, out.bits)
        )

    def indexed(self, name: str, operation: Any) -> Array:
        """A named product, convolution or pooling."""
        with_zero_points = operation.name.endswith("_q") or "quantized" in operation.name
        *inputs, out = self.operands(operation, 5 if with_zero_points else 3)
        maps, count = _named_maps(operation)
        unsigned = "unsigned" in str(_attribute(operation, "cast"))

        def body(read: list[Scalar], so_far: Scalar | Running, _: object) -> Scalar | Running:
            a, b, *zeros = (value.unsigned if unsigned else value.signed for value in read)
            how, term = "addi", (a - zeros[0]) * (b - zeros[1]) if zeros else a * b
            if "pooling" in operation.name:
                how, term = {"sum": "addi", "max": "maxsi", "min": "minsi"}[operation.name[-3:]], a
            return loops.combine(f"arith.{how}", [so_far, Scalar(term, out.bits)], out.bits)

        maps[2:2] = [[]] * (len(inputs) - 2)
        return loops.structured(name, inputs, out, maps, count, body)

    def generic(self, name: str, operation: Any) -> list[Array | Scalar]:
        arrays = [self.array(operand) for operand in operation.operands]
        split = len(arrays) - len(operation.results)
        if operation.name == "linalg.reduce":
            count, over = len(arrays[0].shape), operation.dimensions.get_values()
            kept = [index for d, index in enumerate(_identity(count)) if d not in over]
            maps = [_identity(count)] * split + [kept] * len(operation.results)
        else:
            count = len(operation.iterator_types)
            maps = [list(attribute.data.results) for attribute in operation.indexing_maps]
        if len(maps) != len(arrays) or not operation.regions[0].blocks:
            raise UserError("it needs a body, and an indexing map for each operand.")

        def result(number: int) -> Array:
            def body(
                read: list[Scalar], out: Scalar | Running, at: list[dsl.Axis]
            ) -> Scalar | Running:
                outs = [out if other == number else None for other in range(len(operation.results))]
                block = operation.regions[0].blocks[0]
                return loops.run_block(block, [*read, *outs], number, self.values, at)

            own = [*maps[:split], maps[split + number]]
            return loops.structured(name, arrays[:split], arrays[split + number], own, count, body)

        if not operation.results:
            raise UserError("it has no result.")
        return [result(number) for number in range(len(operation.results))]


def _whole(tensor: dsl.Tensor, bits: int) -> Array:
    return Array(tensor.shape, bits, tensor)


def _named_maps(operation: Any) -> tuple[list[list[AffineExpr]], int]:
    """The maps of a named operation's two operands and result, and its number of loops."""
    indices = INDEXED[operation.name]
    letters = sorted(set("".join(indices)) - set(WINDOWS))
    if explicit := _attribute(operation, "indexing_maps"):
        if not all(
            getattr(item, "name", "") == "affine_map" for item in getattr(explicit, "data", [0])
        ):
            raise UserError("its indexing_maps must be a list of affine maps.")
        return [list(attribute.data.results) for attribute in explicit], len(letters)
    meaning = dict(zip(letters, _identity(len(letters)), strict=True))
    windows = [letter for letter in indices[0] if letter in WINDOWS]
    strides, dilations = (
        _steps(operation, name, len(windows)) for name in ("strides", "dilations")
    )
    for letter, stride, dilation in zip(windows, strides, dilations, strict=True):
        place, tap = WINDOWS[letter]
        meaning[letter] = meaning[place] * stride + meaning[tap] * dilation
    return [[meaning[letter] for letter in operand] for operand in indices], len(letters)


def _steps(operation: Any, name: str, count: int) -> list[int]:
    attribute = _attribute(operation, name)
    if attribute is None:
        return [1] * count
    if not isinstance(attribute, DenseIntOrFPElementsAttr) or len(attribute) != count:
        raise UserError(f"its {name} must be a dense list of {count} integers.")
    return [int(step) for step in attribute.get_values()]


_HANDLERS: dict[str, Callable[[_Translator, str, Any], Array | Scalar | list[Array | Scalar]]] = {
    "arith.constant": _Translator.constant,
    **dict.fromkeys(scalars.OPERATIONS, _Translator.arithmetic),
    "tensor.empty": _Translator.empty,
    "tensor.dim": _Translator.dimension,
    "tensor.pad": _Translator.padded,
    "tensor.extract_slice": _Translator.sliced,
    "tensor.concat": _Translator.concatenated,
    **{
        f"tensor.{name}": _Translator.reshape
        for name in ("cast", "reshape", "collapse_shape", "expand_shape")
    },
    "linalg.fill": _Translator.fill,
    **{f"linalg.{name}": _Translator.moved for name in ("copy", "transpose", "broadcast")},
    **dict.fromkeys(ELEMENTWISE, _Translator.elementwise),
    **dict.fromkeys(INDEXED, _Translator.indexed),
    "linalg.generic": _Translator.generic,
    "linalg.reduce": _Translator.generic,
}
