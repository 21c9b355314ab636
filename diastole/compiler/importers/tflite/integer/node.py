"""An operator of an integer model, whose operands are tensors of the DSL."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from diastole import dsl
from diastole.compiler.dsl import ir
from diastole.compiler.importers.floating.ops import (
    Pads,
    Shape,
    UnsupportedError,
    require,
)
from diastole.compiler.importers.tflite.integer.graph import Graph
from diastole.compiler.importers.tflite.integer.types import BYTES, QUANTIZED, grid
from diastole.compiler.importers.tflite.model import Array
from diastole.compiler.importers.tflite.node import CLAMPS, Node
from diastole.compiler.quantized import movement
from diastole.compiler.quantized.elementwise import apply_table
from diastole.compiler.quantized.scales import Grid
from diastole.compiler.quantized.tables import requantize_in_float
from diastole.compiler.quantized.values import Quantized


@dataclass(frozen=True)
class IntegerNode(Node[dsl.Tensor]):
    graph: Graph

    @property
    def out(self) -> Grid:
        return grid(self.result)

    def quantized(self, position: int) -> Quantized:
        meaning = grid(self.operand(position))
        if meaning.dtype is dsl.i32 and self.kind != "QUANTIZE":
            raise UnsupportedError("it takes quantized values of 8 or 16 bits")
        return Quantized(self[position], meaning)

    def unsigned(self) -> bool:
        return self.result.dtype == "uint8"

    def limits(self) -> tuple[int, int]:
        """The clamp of the fused activation."""
        activation = self.option("fused_activation_function")
        if activation not in CLAMPS:
            raise UnsupportedError("only the ReLU family can be a fused activation")
        return self.out.limits(*CLAMPS[activation])

    def on_fixed_grid(self, result: Quantized) -> dsl.Tensor:
        """Some kernels ignore the output's grid, and LiteRT only checks that it is near theirs."""
        out, own = self.out, result.grid
        if out.zero_point != own.zero_point or abs(out.scale / own.scale - 1) > 0.01:
            raise UnsupportedError(f"its output must have the scale {own.scale}")
        return result.tensor

    def parts(self) -> list[dsl.Tensor]:
        """Those that are not empty, on the result's grid."""
        parts, count = [], max(len(self.operator.inputs), 1)
        for position in [at for at in range(count) if 0 not in self.shape(at)] or [0]:
            tensor, part = self.operand(position), self[position]
            quantized = tensor.dtype in BYTES and tensor.scales.size and self.result.scales.size
            if quantized and grid(tensor) != self.out:
                x, table = self.quantized(position), requantize_in_float(grid(tensor), self.out)
                part = apply_table(self.name, x, table, self.out).tensor
            parts.append(part)
        return parts

    def __getitem__(self, position: int) -> dsl.Tensor:
        if 0 in self.shape(position):
            raise UnsupportedError(f"its operand {position} is empty")
        return self.graph.value(self.operand(position))

    def literal(self, values: Array) -> dsl.Tensor:
        return dsl.constant(values, dsl.i32, name=self.name)

    def reshape(self, x: dsl.Tensor, shape: Sequence[int]) -> dsl.Tensor:
        return dsl.reshape(x, shape)

    def transpose(self, x: dsl.Tensor, order: Sequence[int]) -> dsl.Tensor:
        return movement.transpose(self.name, x, order)

    def crop(self, x: dsl.Tensor, spans: Sequence[range], suffix: str = "") -> dsl.Tensor:
        if not all(spans):
            # The DSL has no empty tensors. This stands for one until a concatenation drops it.
            return dsl.Tensor(ir.Tensor(self.name, tuple(map(len, spans)), x.dtype))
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
        elif self.result.dtype in QUANTIZED and self.result.scales.size:
            fill = self.out.zero_point
        else:
            fill = stored_zero
        return movement.pad(self.name + suffix, x, widths, fill)

    def take(self, x: dsl.Tensor, axis: int, indices: Array, suffix: str = "") -> dsl.Tensor:
        return movement.take(self.name + suffix, x, axis, indices)

    def gather(self, x: dsl.Tensor, axis: int, indices: dsl.Tensor) -> dsl.Tensor:
        return dsl.gather(x, indices, axis, name=self.name)

    def take_points(self, x: dsl.Tensor, indices: dsl.Tensor, batch_rank: int) -> dsl.Tensor:
        known = self.constant(1) if self.graph.is_constant(self.operand(1)) else None
        if known is not None:
            require(known.size == indices.size, "its indices do not fill their shape")
            sides = x.shape[batch_rank : batch_rank + indices.shape[-1]]
            inside = (known >= 0) & (known.reshape(indices.shape) < sides).reshape(known.shape)
            require(inside.all(), "an index is out of range")
        return movement.take_points(self.name, x, indices, batch_rank)

    def concatenate(self, parts: Sequence[dsl.Tensor], axis: int) -> dsl.Tensor:
        return dsl.concatenate(parts, axis, name=self.name)

    def tile(self, x: dsl.Tensor, repeats: Sequence[int]) -> dsl.Tensor:
        return movement.repeat(self.name, x, repeats, whole=True)

    def broadcast(self, x: dsl.Tensor, shape: Shape) -> dsl.Tensor:
        return dsl.compute(self.name, shape, x.dtype, lambda *at: dsl.broadcast_read(x, at))


Translator = Callable[[IntegerNode], dsl.Tensor | list[dsl.Tensor]]
