"""Turn a real-valued graph into integer DSL: each operator in order, then states and outputs."""

import math
from collections import Counter
from functools import partial

import numpy as np

from diastole import dsl
from diastole.compiler.host import Port
from diastole.compiler.importers.floating import (
    elementwise,
    kernels,
    linear,
    normalizations,
    ops,
    products,
)
from diastole.compiler.importers.floating.boundary import (
    INT32,
    WHOLE_NUMBERS,
    Boundary,
    embedding_table,
    host_type,
)
from diastole.compiler.importers.floating.flags import Flags
from diastole.compiler.importers.floating.graph import Graph, Loop, Looped, Value
from diastole.compiler.importers.floating.grids import Grids
from diastole.compiler.importers.floating.integers import IntegerForms
from diastole.compiler.importers.floating.linear import Linear, Stored
from diastole.compiler.importers.floating.parts import Parts, parts_of
from diastole.compiler.importers.floating.weights import Weights
from diastole.dsa.errors import UserError


class Lowering:
    """With `runtime_addresses` the accelerator looks up embeddings, and otherwise the host."""

    def __init__(
        self, graph: Graph, grids: Grids, weights: Weights, *, runtime_addresses: bool = False
    ) -> None:
        self.boundary = Boundary(graph)
        self.forms = IntegerForms(graph, grids, self.boundary)
        self.updates: dict[dsl.Tensor, dsl.Tensor] = {}
        self._graph, self._grids, self._weights = graph, grids, weights
        self._runtime_addresses = runtime_addresses
        self._loops: dict[Loop, list[Stored]] = {}
        self._layer = ""

    def run(self, place: str) -> None:
        """`place` starts any message."""
        try:
            with np.errstate(all="ignore"):
                self._run_model()
        except (ops.InvalidError, UserError) as error:
            raise UserError(f"{place}: node {self._layer!r}: {str(error).rstrip('.')}.") from error

    def _run_model(self) -> None:
        olds = []
        for state in self._graph.states:
            self._layer, grid = state.before.layer, self._grids.of_state(state)
            olds.append(dsl.state(self._layer, state.before.shape, grid.dtype, grid.zero_point))
        self.updates = dict(zip(olds, self._step(olds), strict=True))
        for output in self._graph.outputs:
            self._layer = output.value.layer or output.name
            with dsl.layer(self._layer):
                self._export(output.value, Port(output.name, output.value.shape, output.dtype))

    def _step(self, olds: list[dsl.Tensor]) -> list[dsl.Tensor]:
        """Lower every value, given the states' tensors. The result is their next values."""
        graph, forms = self._graph, self.forms
        for state, old in zip(graph.states, olds, strict=True):
            forms.define(state.before, Stored(old, self._grids.of_state(state)))
        updated = Counter(state.after for state in graph.states)
        for value in graph.values:
            if value.inputs or isinstance(value.op, ops.Hosted):
                self._layer = value.layer
                with dsl.layer(value.layer):
                    self._visit(value, len(graph.consumers[value]) + updated[value])
        return [forms.onto(s.after, self._grids.of_state(s)).tensor for s in graph.states]

    def _visit(self, value: Value, readers: int) -> None:
        op = value.op
        if isinstance(op, ops.Hosted):
            if not self.boundary.has_run(op.call):
                operands = map(self._on_host, value.inputs, op.call.operand_types)
                self.boundary.call(op.call, tuple(operands))
            self.boundary.adopt(value, op)
            return
        result = self._lower(value)
        self.forms.define(value, result)
        repeats_work = readers > 1 and isinstance(result, Linear) and not result.shareable
        if repeats_work and not self._grids.is_index(value):
            self.forms.define(value, self.forms.at_full_width(value))

    def _lower(self, value: Value) -> Linear | Stored | Flags:
        forms, op, name, shape, x = self.forms, value.op, value.layer, value.shape, value.inputs[0]
        match op:
            case ops.Apply():
                return elementwise.apply(forms, value, op)
            case ops.Quantize():
                return elementwise.quantize(forms, value, op)
            case ops.Dequantize():
                return elementwise.dequantize(forms, value)
            case ops.Conv() | ops.MatMul():
                return products.lower(forms, self._weights, value)
            case ops.Pool():
                return kernels.pool(name, op, shape, forms.stored(x))
            case ops.Reduce():
                return kernels.reduction(name, op, shape, forms.stored(x))
            case ops.Resample():
                return kernels.resample(name, op, shape, forms.stored(x))
            case ops.Softmax():
                return self._softmax(value, op)
            case ops.Normalize():
                return normalizations.normalize(name, op, _centered(name, forms.stored(x)))
            case ops.Concat():
                return self._concat(value, op.axes[0])
            case ops.Pad():
                return self._pad(value, op)
            case ops.Embedding():
                return self._embedding(value, op)
            case ops.Gather():
                return self._gather(value)
            case ops.Update():
                whole, part = forms.together(value, value.inputs[:2])
                position = self._indices(value.inputs[2], shape[op.axis])
                return Stored(dsl.update(whole.tensor, part.tensor, position, op.axis), whole.grid)
            case Looped():
                if op.loop not in self._loops:
                    self._loops[op.loop] = self._loop(op.loop, value.inputs)
                return self._loops[op.loop][op.position]
        return self._move(value)

    def _loop(self, loop: Loop, operands: tuple[Value, ...]) -> list[Stored]:
        """The last states, and then the stacked outputs."""
        body = loop.body
        inner = Lowering(body, self._grids, self._weights)
        grids = [self._grids.of_state(state) for state in body.states]
        initial = [self.forms.onto(x, grid) for x, grid in zip(operands, grids, strict=False)]
        given = [self.forms.stored(x) for x in operands[len(grids) :]]
        sequences, shared = given[: loop.sequences], given[loop.sequences :]

        def step(*tensors: dsl.Tensor) -> tuple[list[dsl.Tensor], list[dsl.Tensor]]:
            olds, rows = list(tensors[: len(initial)]), tensors[len(initial) :]
            inputs = [Stored(row, x.grid) for row, x in zip(rows, sequences, strict=True)] + shared
            for value, form in zip(body.inputs, inputs, strict=True):
                inner.forms.define(value, form)
            news = inner._step(olds)
            for state, new, old in zip(body.states, news, initial, strict=True):
                inner.forms.define(state.after, Stored(new, old.grid))
            outputs = [inner.forms.stored(output.value) for output in body.outputs]
            grids.extend(output.grid for output in outputs)
            return news, [output.tensor for output in outputs]

        last, stacks = dsl.scan(
            step, [x.tensor for x in initial], [x.tensor for x in sequences], reverse=loop.reverse
        )
        return [Stored(*pair) for pair in zip((*last, *stacks), grids, strict=True)]

    def _softmax(self, value: Value, op: ops.Softmax) -> Stored:
        forms, grids, x = self.forms, self._grids, value.inputs[0]
        real, mask = forms.real(x), None
        if len(value.inputs) > 1:
            mask = forms.flags(value.inputs[1]) or Flags(
                forms.truth(value.inputs[1], above=ops.MASKED), np.array([ops.ABSORBING, 0])
            )
        if real.grid() and mask is None:
            scores = forms.stored(x)
        else:
            span = grids.span(x, forms.bounds(real), wide=True)
            grid = linear.grid_for(normalizations.softmax_span(span, mask is not None), dsl.i16)
            scores = forms.rounded(x, real, grid)
        out = grids.asked(value) or grids.grid(value, (0.0, 1.0))
        if out.dtype is dsl.i16 and not grids.asked(value):
            # A share is never above one, whatever calibration happened to see.
            out = linear.grid_for((0, 1), dsl.i16)
        precise = grids.all_wide or grids.model_is_wide
        return normalizations.softmax(value.layer, op.axes, scores, mask, out, precise=precise)

    # The host

    def _on_host(self, value: Value, dtype: str) -> str:
        name = self.boundary.name_of(value)
        if name is None or host_type(value) != dtype:
            name = self.boundary.fresh(f"{value.layer}:{dtype}")
            self._export(value, Port(name, value.shape, dtype))
        return name

    def _export(self, value: Value, port: Port) -> None:
        forms = self.forms
        if name := self.boundary.name_of(value):
            return self.boundary.rename(name, port)
        real = forms.real(value)
        if np.dtype(port.dtype).kind != "f":
            grid = INT32 if port.dtype == "uint16" else WHOLE_NUMBERS.get(port.dtype, INT32)
            return self.boundary.give(forms.rounded(value, real, grid), port)
        if (parts := parts_of(self._graph, value)) and not self._share_a_grid(parts.sources):
            return self.boundary.give_scaled(*self._joined(parts), port)
        if forms.keeps_sums(value, real):
            stored = forms.rounded(value, real, linear.grid_for(real.bounds(), dsl.i32))
        else:
            stored = forms.stored(value, None if real.grid() else dsl.i16)
        return self.boundary.give(stored, port)

    def _share_a_grid(self, values: list[Value]) -> bool:
        grids = {self.forms.real(value).grid() for value in values}
        return len(grids) == 1 and None not in grids

    def _joined(self, parts: Parts) -> tuple[dsl.Tensor, ops.Array]:
        """An output as int16 with a scale for each part, and those scales in their places."""
        stored = []
        for source in parts.sources:
            held = self.forms.real(source).grid()
            part = self.forms.stored(source, None if held else dsl.i16)
            stored.append(_centered(self._layer, part, dsl.i16))
        tensors = {source: x.tensor for source, x in zip(parts.sources, stored, strict=True)}
        for value in parts.joins:
            operands = [tensors[operand] for operand in value.inputs]
            if isinstance(value.op, ops.Concat):
                tensors[value] = dsl.concatenate(operands, value.op.axes[0], name=value.layer)
            else:
                tensors[value] = kernels.moved(value.layer, value.op, value.shape, operands[0])
            self._grids.chosen.pop(value, None)
        return tensors[parts.joins[-1]], np.array([x.grid.scale for x in stored])[parts.labels]

    # Data movement

    def _embedding(self, value: Value, op: ops.Embedding) -> Stored:
        indices, dtype = value.inputs[0], self._grids.dtype(value)
        if not self._runtime_addresses:
            name = self._on_host(indices, host_type(indices) or "int64")
            return self.boundary.look_up(value, op, name, dtype)
        grid, make = embedding_table(op.table, dtype)
        table = dsl.lazy_constant(f"{value.layer}/table", op.table.data.shape, grid.dtype, make)
        positions = self._indices(indices, table.shape[0])
        return kernels.gather(value.layer, Stored(table, grid), [positions])

    def _gather(self, value: Value) -> Stored:
        x, *indices = value.inputs
        positions = list(map(self._indices, indices, x.shape))
        table = self.forms.stored(x, self._grids.dtype(value) if x.is_constant else None)
        return kernels.gather(value.layer, table, positions)

    def _indices(self, value: Value, rows: int) -> dsl.Tensor:
        self.boundary.limit_indices(value, rows)
        if self.boundary.name_of(value):
            return self.boundary.take_indices(value)
        return self.forms.onto(value, INT32).tensor

    def _pad(self, value: Value, op: ops.Pad) -> Stored:
        stored = self.forms.stored(value.inputs[0])
        low, high = linear.span_of(stored.grid)
        if not low <= op.fill <= high and math.isfinite(op.fill):
            span = min(low, op.fill), max(high, op.fill)
            grid = self._grids.asked(value) or linear.grid_for(span, stored.grid.dtype)
            stored = self.forms.rounded(value, stored.linear(), grid)
        fill = stored.grid.literal(op.fill)
        return Stored(kernels.moved(value.layer, op, value.shape, stored.tensor, fill), stored.grid)

    def _move(self, value: Value) -> Linear | Stored | Flags:
        forms, op, name, shape, x = self.forms, value.op, value.layer, value.shape, value.inputs[0]
        if found := forms.flags(x):
            codes = found.codes
            if codes.shape != x.shape:
                codes = kernels.moved(f"{name}/whole", ops.Move(), x.shape, codes)
            return Flags(kernels.moved(name, op, shape, codes), found.levels)
        real = forms.real(x)
        postponed = isinstance(op, ops.Reshape) or (real.loose and forms.keeps_sums(x, real))
        move = partial(kernels.moved, name, op, shape)
        if postponed and isinstance(op, ops.Move) and (unrounded := real.moved(op, move)):
            return unrounded
        stored = forms.at_full_width(x)
        return Stored(move(stored.tensor), stored.grid)

    def _concat(self, value: Value, axis: int) -> Linear | Stored:
        def scales_it(user: Value) -> bool:
            scaled = user.applies("mul", "sub") and user.inputs[1].is_constant
            return scaled or (isinstance(user.op, ops.Concat) and user.op.axes == (axis,))

        forms, users = self.forms, self._graph.consumers[value]
        if users and all(map(scales_it, users)) and not self._grids.asked(value):
            # Its readers rescale each channel anyway, as in DenseNet, so the parts need not agree.
            dtype = self._grids.dtype(value)
            parts = [
                real
                if (real := forms.real(x)).is_stored(dtype)
                else forms.stored(x, dtype).linear()
                for x in value.inputs
            ]
            return linear.joined(value.layer, parts, axis)
        stored = forms.together(value, value.inputs)
        tensors = [part.tensor for part in stored]
        return Stored(dsl.concatenate(tensors, axis, name=value.layer), stored[0].grid)


def _centered(name: str, x: Stored, dtype: dsl.DType | None = None) -> Stored:
    """`x` with a zero point of 0, in `dtype` if that is given. Only a uint16 loses a bit."""
    if not x.grid.zero_point and dtype in (None, x.grid.dtype):
        return x
    scale = x.grid.scale * (2 if x.reach > -dsl.i16.low else 1)
    return linear.store(f"{name}/centered", x.linear(), dsl.Quantization(scale, 0, dsl.i16))
