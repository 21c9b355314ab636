"""An operator of an integer model, whose operands are tensors of the DSL."""

from collections.abc import Sequence
from dataclasses import dataclass

from diastole import dsl
from diastole.compiler.importers.floating.ops import (
    Pads,
    Shape,
    UnsupportedError,
    require,
)
from diastole.compiler.importers.tflite.integer.graph import BYTES, Graph, grid
from diastole.compiler.importers.tflite.node import CLAMPS, Node
from diastole.compiler.importers.tflite.reader import Array
from diastole.compiler.quantized import movement
from diastole.compiler.quantized.elementwise import apply_table
from diastole.compiler.quantized.layers import Quantized
from diastole.compiler.quantized.scales import Grid
from diastole.compiler.quantized.tables import requantize_in_float


@dataclass(frozen=True)
class IntegerNode(Node[dsl.Tensor]):
    graph: Graph

    @property
    def out(self) -> Grid:
        return grid(self.result)

    def quantized(self, position: int) -> Quantized:
        meaning = grid(self.operand(position))
        return Quantized(self[position], meaning)

    def unsigned(self) -> bool:
        return self.result.dtype == "uint8"

    def limits(self) -> tuple[int, int]:
        """The clamp of the fused activation."""
        activation = self.option("fused_activation_function")
        if activation not in CLAMPS:
            raise UnsupportedError("only the ReLU family can be a fused activation")
        return self.out.limits(*CLAMPS[activation])

    def parts(self) -> list[dsl.Tensor]:
        parts = super().parts()
        for position in range(len(parts)):
            tensor = self.operand(position)
            quantized = tensor.dtype in BYTES and tensor.scales.size and self.result.scales.size
            if quantized and grid(tensor) != self.out:
                x, table = self.quantized(position), requantize_in_float(grid(tensor), self.out)
                parts[position] = apply_table(self.name, x, table, self.out).tensor
        return parts

    def __getitem__(self, position: int) -> dsl.Tensor:
        return self.graph.held(self.operand(position))

    def literal(self, values: Array) -> dsl.Tensor:
        return dsl.constant(values, dsl.i32, name=self.name)

    def reshape(self, x: dsl.Tensor, shape: Sequence[int]) -> dsl.Tensor:
        return dsl.reshape(x, shape)

    def transpose(self, x: dsl.Tensor, order: Sequence[int]) -> dsl.Tensor:
        return movement.transpose(self.name, x, order)

    def crop(self, x: dsl.Tensor, spans: Sequence[range], suffix: str = "") -> dsl.Tensor:
        starts, steps = [span.start for span in spans], [span.step for span in spans]
        return movement.crop(self.name + suffix, x, starts, [len(span) for span in spans], steps)

    def pad(
        self, x: dsl.Tensor, widths: Pads, fill_position: int | None = None, suffix: str = ""
    ) -> dsl.Tensor:
        stored_zero = -128 if self.unsigned() else 0
        if fill_position is not None:
            given = self.constant(fill_position)
            fits = given.size == 1 and given.dtype == self.result.dtype
            require(fits, "its pad value must be one number of the result's type")
            fill = int(given.flat[0]) + stored_zero
        elif self.result.dtype in BYTES and self.result.scales.size:
            fill = self.out.zero_point
        else:
            fill = stored_zero
        return movement.pad(self.name + suffix, x, widths, fill)

    def take(self, x: dsl.Tensor, axis: int, indices: Array, suffix: str = "") -> dsl.Tensor:
        return movement.take(self.name + suffix, x, axis, indices)

    def concatenate(self, parts: Sequence[dsl.Tensor], axis: int) -> dsl.Tensor:
        return dsl.concatenate(parts, axis, name=self.name)

    def tile(self, x: dsl.Tensor, repeats: Sequence[int]) -> dsl.Tensor:
        return movement.repeat(self.name, x, repeats, whole=True)

    def broadcast(self, x: dsl.Tensor, shape: Shape) -> dsl.Tensor:
        return dsl.compute(self.name, shape, x.dtype, lambda *at: dsl.broadcast_read(x, at))
