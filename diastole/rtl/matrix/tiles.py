"""The tile side of the matrix engine: reads each pass's weights into the shadows, last row first.

With `second_shadow` a product's even rows lie in the upper half of the array and its odd rows in
the lower, so that two neighbours can load at once. A filter's rows stay in order.
"""

from functools import cached_property
from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.utils import exact_log2

from diastole.dsa.hardware import Hardware
from diastole.rtl import fields
from diastole.rtl.gating import Stages
from diastole.rtl.logic import data_register, delay, latch, low_ones, pick, pieces, wire
from diastole.rtl.loops import walk
from diastole.rtl.matrix.nests import DATA_CYCLES, Nests


def w_bytes(hardware: Hardware) -> int:
    """The port for weights has room for two rows of int8 where they can load at once."""
    two_rows = hardware.second_shadow and hardware.window_bytes >= 2 * hardware.cols
    return 2 * hardware.cols if two_rows else hardware.cols


class TileLoader:
    """Takes a step in each cycle of `loading`. The steps of a tile must be consecutive."""

    def __init__(
        self, m: Module, matrix: fields.Fields, nests: Nests, loading: Value, hardware: Hardware
    ) -> None:
        self._m, self._matrix, self._nests, self._hardware = m, matrix, nests, hardware
        self._loading = loading
        packed = matrix.palette.present if hardware.int4_weights else Const(0)
        adjacent = Const(0)
        if w_bytes(hardware) > hardware.cols:
            filters = matrix.filter.present if hardware.filter_mode else Const(0)
            adjacent = (matrix.w_row_stride.as_unsigned() == hardware.cols) & ~packed & ~filters
        self._adjacent = wire(m, adjacent, "adjacent")
        """The instruction at the issue port has two rows of int8 in a window."""
        self._brings_pairs = wire(m, packed | self._adjacent, "brings_pairs")
        self._pairs = Const(0)
        """A read brings two rows."""
        if hardware.int4_weights or hardware.second_shadow:
            self._pairs = latch(m, nests.accept, self._brings_pairs, "pairs")
        self._doubles = self._pairs if hardware.second_shadow else Const(0)
        """A step loads two rows."""

        self._step = Signal(range(hardware.rows), name="tile_step")
        m.d.sync += self._step.eq(self._step + Mux(loading, Mux(self._doubles, 2, 1), 0))
        self.last_step = (self._step | self._doubles).all()

    def connect(self, port: Any, feed: Any) -> None:
        """Read through `port`, and feed the array with zero outside the tile's depth and width."""
        m, nests, hardware = self._m, self._nests, self._hardware
        row = ~self._step
        inside = wire(m, self._loading & (row < nests.depth), "inside")
        even_inside = self._loading & (Cat(Const(0, 1), row[1:]) < nests.depth)
        address, is_tap = self._address(row, inside)
        real = wire(m, inside & is_tap, "real_row")
        reads = Mux(self._pairs, even_inside & row[0], real)
        m.d.comb += port.address.eq(address)
        m.d.comb += port.enable.eq(delay(m, reads, "w_enable", reset=True))

        chain_rows = hardware.rows // len(feed.w)
        shifts = []
        for chain, (link, shifts_now) in enumerate(self._links()):
            name = f"chain{chain}"
            stages = Stages(m, name, self._loading & shifts_now, hardware.clock_gating)
            kept = Mux(self._doubles, even_inside, real) if chain == 0 else real
            columns = stages.delay(Mux(kept, nests.width, 0), f"{name}_columns", DATA_CYCLES)
            columns = wire(m, low_ones(columns, hardware.cols), f"{name}_kept")
            for column, weight in enumerate(self._weights(port.data, chain, row)):
                weight = Mux(columns[column], weight, 0)
                weight = stages.delay(weight, f"w{chain}_{column}", stage=DATA_CYCLES)
                m.d.comb += feed.w[chain][column].eq(weight)
            count = Mux(stages.valid(0), link + 1, 0)
            count = delay(m, count, f"{name}_shifting", DATA_CYCLES)
            shifts.append(delay(m, low_ones(count, chain_rows), f"{name}_shift"))
        m.d.comb += feed.shift.eq(Cat(shifts))

    def _links(self) -> list[tuple[Value, Value]]:
        """For each chain of shadows: how many rows it has taken, and whether it takes this one."""
        step, filters = self._step, self._nests.filters
        if not self._hardware.second_shadow:
            return [(step, Const(1))]
        link, upper = Mux(filters, step[:-1], step[1:]), Mux(filters, step[-1], step[0])
        return [(link, upper | self._doubles), (link, ~upper)]

    def _address(self, row: Value, inside: Value) -> tuple[Value, Value]:
        """The address of a step's row, a cycle later, and whether a filter has a tap in it."""
        m, matrix, nests, hardware = self._m, self._matrix, self._nests, self._hardware
        bits, row_bits = hardware.address_bits, exact_log2(hardware.rows)
        stride = Mux(self._adjacent, 2 * hardware.cols, matrix.w_row_stride.as_unsigned())
        stride = wire(m, stride[:bits], "read_stride")
        extent = Mux(
            self._brings_pairs, stride.shift_left(row_bits - 1), stride.shift_left(row_bits)
        )
        last_row, move = extent - stride, -stride
        if hardware.filter_mode:
            # A filter's first tap lies in its last row, so its addresses run forward.
            last_row = Mux(matrix.filter.present, 0, last_row)
            move = Mux(matrix.filter.present, stride, move)
        start = (matrix.w.address + last_row)[:bits]
        tile = walk(m, "tile", start, matrix.w_strides, nests.accept, nests.outer.move)
        move = latch(m, nests.accept, move[:bits], "row_stride")

        address = data_register(bits, "row_address")
        following = Mux(self._pairs & ~row[0], address, address + move)
        following, is_tap = Mux(self._step == 0, tile, following), Const(1)
        if hardware.filter_mode:
            pattern = matrix.filter
            line_stride = latch(m, nests.accept, pattern.w_line_stride, "line_stride")
            taps = latch(m, nests.accept, pattern.taps[: row_bits + 1], "taps")
            last_column = latch(m, nests.accept, pattern.line - 1, "last_column")
            column, line_start = (
                data_register(row_bits, "column"),
                data_register(bits, "line_start"),
            )
            goes_on = inside & row.any() & (column != last_column)
            m.d.sync += column.eq(Mux(goes_on, column + 1, 0))
            new_line = Mux(row + 1 == nests.depth, tile, line_start + line_stride)
            new_line = wire(m, new_line[:bits], "new_line")
            with m.If(column == 0):
                m.d.sync += line_start.eq(new_line)
            following = Mux(nests.filters, Mux(column == 0, new_line, address + move), following)
            is_tap = ~nests.filters | (column < taps)
        m.d.sync += address.eq(following)
        return address, is_tap

    def _weights(self, window: Value, chain: int, row: Value) -> list[Value]:
        """What a step's window holds for one chain."""
        m, hardware = self._m, self._hardware
        rows = pieces(window, 8 * hardware.cols)
        weights = rows[0]
        if chain and len(rows) > 1:
            weights = Mux(delay(m, self._pairs, "second_row", DATA_CYCLES), rows[1], rows[0])
        if not hardware.int4_weights:
            return pieces(weights, 8)
        packed, palette = self._palette
        high = Const(chain) if hardware.second_shadow else delay(m, row[0], "high", DATA_CYCLES)
        return [
            Mux(packed, pick(m, Mux(high, both[4:], both[:4]), palette, f"value{chain}_{n}"), plain)
            for n, (both, plain) in enumerate(
                zip(pieces(rows[0], 8), pieces(weights, 8), strict=True)
            )
        ]

    @cached_property
    def _palette(self) -> tuple[Value, list[Value]]:
        """Whether the arriving window is packed, and its values.

        Instructions come more than `DATA_CYCLES` apart, since a queue lays out a word a cycle.
        """
        m, palette, accept = self._m, self._matrix.palette, self._nests.accept
        waiting = latch(m, accept, Cat(*palette.values, palette.present), "next_palette")
        held = latch(m, delay(m, accept, "palette_due", DATA_CYCLES), waiting, "palette")
        return held[-1], pieces(held[:-1], 8)
