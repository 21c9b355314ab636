"""The edge between host and accelerator: ports, their conversions and the host's own nodes."""

from collections.abc import Callable

import numpy as np

from diastole import dsl
from diastole.compiler.host import Host, Port, Step
from diastole.compiler.importers.floating import ops
from diastole.compiler.importers.floating.graph import Graph, Value
from diastole.compiler.importers.floating.linear import Stored, grid_for, span_of
from diastole.compiler.importers.floating.ops import Array, require
from diastole.compiler.ordering import post_order

INTEGERS = dsl.Quantization(1.0)
UNSIGNED = dsl.Quantization(1.0, -128)
INT32 = dsl.Quantization(1.0, 0, dsl.i32)
WHOLE_NUMBERS = {
    "bool": INTEGERS,
    "int8": INTEGERS,
    "uint8": UNSIGNED,
    "int16": dsl.Quantization(1.0, 0, dsl.i16),
    "uint16": dsl.Quantization(1.0, -32768, dsl.i16),
}
"""The grid that holds every value of a narrow integer type."""


def host_type(value: Value) -> str | None:
    """The element type of a value that the host holds."""
    return value.op.dtype if isinstance(value.op, ops.Source | ops.Hosted) else None


def call_step(call: ops.HostCall, operands: tuple[str, ...], names: list[str]) -> Step:
    results = tuple(Port(name, *result) for name, result in zip(names, call.results, strict=True))
    return Step(call.kind, call.label, operands, results, call.attributes, call.payload, call.macs)


class Boundary:
    """Collects the accelerator's inputs and outputs, and the host's steps in order."""

    def __init__(self, graph: Graph) -> None:
        self.inputs: list[dsl.Tensor] = []
        self.outputs: dict[str, dsl.Tensor] = {}
        self._graph = graph
        self._steps: list[Step] = []
        self._names = {x: x.op.name for x in graph.inputs if isinstance(x.op, ops.Source)}
        self._taken = {*self._names.values(), *(output.name for output in graph.outputs)}
        self._results: dict[ops.HostCall, list[str]] = {}
        self._spans: dict[Value, tuple[float, float]] = {}

    def host(self) -> Host:
        inputs = tuple(
            Port(self._names[x], x.shape, host_type(x) or "", *self._spans.get(x, (None, None)))
            for x in self._graph.inputs
        )
        outputs = tuple(Port(y.name, y.value.shape, y.dtype) for y in self._graph.outputs)
        return Host(inputs, outputs, tuple(self._steps))

    def name_of(self, value: Value) -> str | None:
        """What the host calls `value`, if it holds it."""
        return self._names.get(value)

    def fresh(self, wish: str) -> str:
        name, count = wish, 1
        while name in self._taken:
            count += 1
            name = f"{wish}#{count}"
        self._taken.add(name)
        return name

    def has_run(self, call: ops.HostCall) -> bool:
        return call in self._results

    def call(self, call: ops.HostCall, operands: tuple[str, ...]) -> None:
        self._results[call] = [self.fresh(f"{call.label}:{n}") for n in range(len(call.results))]
        self._steps.append(call_step(call, operands, self._results[call]))

    def adopt(self, value: Value, op: ops.Hosted) -> None:
        self._names[value] = self._results[op.call][op.position]

    def take_bytes(self, value: Value) -> Stored:
        """An int8 or uint8 from the host, as it is."""
        name = self._names[value]
        if host_type(value) == "int8":
            self.inputs.append(dsl.input(name, value.shape, dsl.i8))
            return Stored(self.inputs[-1], INTEGERS)
        raw = self._input(value, dsl.i8, "view", "")
        return Stored(_flipped(f"{name}:rebased", raw), UNSIGNED)

    def take_flags(self, value: Value) -> dsl.Tensor:
        self._spans[value] = (0, 1)
        return self._input(value, dsl.i8, "cast", "")

    def take_indices(self, value: Value) -> dsl.Tensor:
        return self._input(value, dsl.i32, "cast", "")

    def take_reals(self, value: Value, grid: dsl.Quantization) -> Stored:
        low, high = span_of(grid)
        unsigned = np.dtype(host_type(value)).kind == "u"
        largest = 6e4 if host_type(value) != "int16" else dsl.i16.high
        self._spans.setdefault(value, (0 if unsigned else max(low, -largest), min(high, largest)))
        attributes = {"scale": grid.scale, "zero_point": grid.zero_point, "ties": "even"}
        label = f"quantize {self._names[value]}"
        return Stored(self._input(value, grid.dtype, "quantize", label, attributes), grid)

    def look_up(self, value: Value, op: ops.Embedding, indices: str, dtype: dsl.DType) -> Stored:
        """The host gathers rows of a table that is already quantized."""
        grid, make = embedding_table(op.table, dtype)
        self.limit_indices(value.inputs[0], len(op.table.data))
        port = Port(self.fresh(f"{value.layer}:rows"), value.shape, grid.dtype.value)
        self._steps.append(Step("gather", op.label, (indices,), (port,), payload=make))
        self.inputs.append(dsl.input(port.name, value.shape, grid.dtype))
        return Stored(self.inputs[-1], grid)

    def give(self, x: Stored, port: Port) -> None:
        """Hand `x` to the host. For an integer port it must hold the integers themselves."""
        tensor = _flipped(f"{port.name}:rebased", x.tensor) if port.dtype == "uint8" else x.tensor
        if port.dtype == tensor.dtype.value:
            self.outputs[port.name] = tensor
            return
        name = self.fresh(f"{port.name}:{tensor.dtype.value}")
        self.outputs[name] = tensor
        if np.dtype(port.dtype).kind == "f":
            attributes = {"scale": x.grid.scale, "zero_point": x.grid.zero_point}
            step = Step("dequantize", f"dequantize {port.name}", (name,), (port,), attributes)
        else:
            step = Step("view" if port.dtype == "uint8" else "cast", "", (name,), (port,))
        self._steps.append(step)

    def give_scaled(self, tensor: dsl.Tensor, scales: Array, port: Port) -> None:
        """Hand the host reals whose `scales` differ from part to part, and broadcast to them."""
        name = self.fresh(f"{port.name}:{tensor.dtype.value}")
        self.outputs[name] = tensor
        attributes = {"scale": scales.tolist(), "zero_point": 0}
        label = f"dequantize {port.name}"
        self._steps.append(Step("dequantize", label, (name,), (port,), attributes))

    def rename(self, name: str, port: Port) -> None:
        if name != port.name:
            self._steps.append(Step("cast", "", (name,), (port,)))

    def limit_indices(self, indices: Value, rows: int) -> None:
        """Keep random inputs inside a table."""
        for source in post_order([indices], _integer_operands):
            if isinstance(source.op, ops.Source) and "float" not in source.op.dtype:
                # Through other nodes, only 0 and 1 are sure to make valid indices.
                last = rows - 1 if source is indices else min(rows - 1, 1)
                self._spans[source] = (0, min(last, self._spans.get(source, (0, last))[1]))

    def _input(
        self,
        value: Value,
        dtype: dsl.DType,
        kind: str,
        label: str,
        attributes: dict[str, object] | None = None,
    ) -> dsl.Tensor:
        name = self._names[value]
        port = Port(self.fresh(f"{name}:{dtype.value}"), value.shape, dtype.value)
        self._steps.append(Step(kind, label, (name,), (port,), attributes or {}))
        self.inputs.append(dsl.input(port.name, value.shape, dtype))
        return self.inputs[-1]


def _integer_operands(value: Value) -> tuple[Value, ...]:
    """No further back than a product or a reduction, whose operands are not indices."""
    return () if isinstance(value.op, ops.Conv | ops.MatMul | ops.Reduce) else value.inputs


def _flipped(name: str, x: dsl.Tensor) -> dsl.Tensor:
    """A uint8's bytes as the int8 that is 128 less, or back."""
    return dsl.elementwise(name, dsl.i8, lambda q: q ^ -128, x)


def embedding_table(
    table: ops.Constant, dtype: dsl.DType
) -> tuple[dsl.Quantization, Callable[[], Array]]:
    """The table's grid, and a function that makes its integers."""
    scale = np.ones(1) if table.scale is None else table.scale
    zero = np.zeros(1) if table.zero is None else table.zero
    if table.data.dtype.name in ("int8", "uint8") and scale.size == zero.size == 1:
        rebase = 128 if table.data.dtype == np.uint8 else 0
        grid = dsl.Quantization(scale.item(), int(zero.item()) - rebase)
        return grid, lambda: (table.data.astype(np.int16) - rebase).astype(np.int8)
    rows = ops.compact(table.real)
    span = float(rows.min()), float(rows.max())
    require(np.isfinite(span).all(), "its table is not finite")
    grid = grid_for(span, dtype)
    return grid, lambda: grid.quantize(table.real)
