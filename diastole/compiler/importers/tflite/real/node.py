"""An operator of a float model, whose operands are values of the real-valued graph."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from diastole.compiler.importers.floating import indexing, recipes
from diastole.compiler.importers.floating.graph import Builder, Value, constant
from diastole.compiler.importers.floating.ops import (
    Pads,
    Shape,
    UnsupportedError,
)
from diastole.compiler.importers.tflite.model import Array, Tensor
from diastole.compiler.importers.tflite.node import CLAMPS, TANH, Node


@dataclass(frozen=True)
class RealNode(Node[Value]):
    values: dict[Tensor, Value]
    """Of the operands, as real numbers."""
    b: Builder

    def finished(self, y: Value, bias_position: int | None = None) -> Value:
        """`y` with the node's bias and fused activation."""
        if bias_position and self.has(bias_position):
            y = self.b.add(y, self[bias_position])
        return self.activated(y, self.option("fused_activation_function"))

    def activated(self, x: Value, activation: int) -> Value:
        if activation == TANH:
            return recipes.unary(self.b, "tanh", x)
        if activation not in CLAMPS:
            raise UnsupportedError(f"its fused activation, number {activation}, is not translated")
        low, high = CLAMPS[activation]
        x = self.b.apply("max", x, low) if low > -math.inf else x
        return self.b.apply("min", x, high) if high < math.inf else x

    def __getitem__(self, position: int) -> Value:
        return self.values[self.operand(position)]

    def literal(self, values: Array) -> Value:
        return constant(values)

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        return self.b.reshape(x, shape)

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        return self.b.transpose(x, order)

    def crop(self, x: Value, spans: Sequence[range], suffix: str = "") -> Value:
        for axis, span in enumerate(spans):
            stop = span.stop if span.stop >= 0 else None
            x = self.b.slice(x, axis, slice(span.start, stop, span.step) if span else slice(0))
        return x

    def pad(
        self, x: Value, widths: Pads, fill_position: int | None = None, suffix: str = ""
    ) -> Value:
        fill = 0 if fill_position is None else self[fill_position].data.ravel()[:1].sum()
        return indexing.pad(self.b, x, widths, fill=float(fill))

    def take(self, x: Value, axis: int, indices: Array, suffix: str = "") -> Value:
        return indexing.take(self.b, x, axis, indices)

    def gather(self, x: Value, axis: int, indices: Value) -> Value:
        return indexing.gather(self.b, x, axis, indices)

    def take_points(self, x: Value, indices: Value, batch_rank: int) -> Value:
        return indexing.take_points(self.b, x, indices, batch_rank)

    def concatenate(self, parts: Sequence[Value], axis: int) -> Value:
        return self.b.concat(parts, axis)

    def tile(self, x: Value, repeats: Sequence[int]) -> Value:
        return indexing.tile(self.b, x, repeats)

    def broadcast(self, x: Value, shape: Shape) -> Value:
        return self.b.broadcast(x, shape)
