"""The weight-stationary systolic array. Every wire inside it joins two neighbours.

`x` moves right and sums move down, a cell a cycle. Each cell has a shadow weight, and a column's
shadows form a shift register. `swap` crosses the array on the same diagonal as the first `x` of a
pass. Row i joins the shifting i cycles after row 0, just as that diagonal frees its shadow, so the
next tile loads right behind the swap and is complete `rows` cycles later.

With `second_shadow` the upper and the lower half of a column are two such shift registers. The
lower runs `rows / 2` cycles late, as the swap does there.

In filter mode `x` enters at the top instead, and moves down a cell for each point. The sum that
passes row i then meets the point i before its own.
"""

from typing import Any

from amaranth import Cat, Const, Elaboratable, Module, Mux, Value, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from diastole.dsa.hardware import Hardware
from diastole.rtl import ports
from diastole.rtl.gating import Stages, only_while
from diastole.rtl.library import Platform, Replicated
from diastole.rtl.logic import data_register, delay, latch, pieces

_INT8 = signed(8)


def shadow_chains(hardware: Hardware) -> int:
    return 2 if hardware.second_shadow else 1


def x_bytes(hardware: Hardware) -> int:
    """A point has a byte for each row, and a filter's point one for each column."""
    return max(hardware.rows, hardware.cols) if hardware.filter_mode else hardware.rows


def cells_wait(hardware: Hardware) -> bool:
    """Whether cells hold between points: to save their clock, or for a filter at half pace."""
    return hardware.clock_gating or (hardware.filter_mode and hardware.single_port_accumulator)


def array_feed(hardware: Hardware) -> wiring.Signature:
    """The array's edges, before skewing.

    A tile enters each chain last row first, with one more of that chain's bits of `shift` set each
    time. `swap` comes before the first `x` that is to meet it. `width` and `filter` go with `x`:
    its active columns, or zero in a cycle without a point, and whether it enters at the top.
    """
    return wiring.Signature(
        {
            "x": Out(_INT8).array(x_bytes(hardware)),
            "w": Out(_INT8).array(shadow_chains(hardware), hardware.cols),
            "shift": Out(hardware.rows),
            "swap": Out(1),
            "width": Out(range(hardware.cols + 1)),
            "filter": Out(1),
            "busy": Out(1),
        }
    )


class Cell(Replicated):
    """One multiply-add, with a sum of `bits`."""

    def __init__(self, bits: int, hardware: Hardware) -> None:
        self._hardware = hardware
        members = {
            "x_in": In(_INT8),
            "x_out": Out(_INT8),
            "sum_in": In(signed(bits)),
            "sum_out": Out(signed(bits)),
            "shadow_in": In(_INT8),
            "shadow_out": Out(_INT8),
            "shift": In(1),
            "swap": In(1),
        }
        if cells_wait(hardware):
            members["valid"] = In(1)
        if hardware.filter_mode:
            members |= {"filter": In(1), "x_above": In(_INT8), "x_below": Out(_INT8)}
        super().__init__(f"diastole_cell_{bits}", members)

    def build(self) -> Module:
        m = Module()
        waits = cells_wait(self._hardware)
        valid = self.valid if waits else Const(1)
        point = Stages(m, "point", valid, waits)
        shadow = latch(m, self.shift, self.shadow_in, "shadow")
        weight = latch(m, self.swap, shadow, "weight")
        x = self.x_in
        if self._hardware.filter_mode:
            x = Mux(self.filter, self.x_above, x)
            filtering = Stages(m, "filtering", valid & self.filter, waits)
            m.d.comb += self.x_below.eq(filtering.delay(self.x_out, "previous_x"))
        total = (self.sum_in + x * weight)[: len(self.sum_out)]
        m.d.comb += [
            self.x_out.eq(point.delay(x, "x")),
            self.sum_out.eq(point.delay(total, "total")),
            self.shadow_out.eq(shadow),
        ]
        return m


class Column(Replicated):
    """`rows` cells. `x`, `shift`, `swap` and `filter` leave for the next column a cycle later."""

    def __init__(self, hardware: Hardware) -> None:
        self._hardware, rows = hardware, hardware.rows
        self._controls = ("shift", "swap", "filter") if hardware.filter_mode else ("shift", "swap")
        members: dict[str, Any] = {
            "x_in": In(_INT8).array(rows),
            "x_out": Out(_INT8).array(rows),
            "w": In(_INT8).array(shadow_chains(hardware)),
            "total": Out(signed(ports.sum_bits(rows))),
        }
        for name in self._controls:
            members |= {f"{name}_in": In(rows), f"{name}_out": Out(rows)}
        if cells_wait(hardware):
            members |= {"valid": In(1), "busy": In(1)}
        if hardware.filter_mode:
            members["x_top"] = In(_INT8)
        super().__init__("diastole_column", members)

    def build(self) -> Module:
        m = Module()
        hardware, rows = self._hardware, self._hardware.rows
        cells = [Cell(ports.sum_bits(row + 1), hardware) for row in range(rows)]
        chain_rows = rows // len(self.w)
        for row, cell in enumerate(cells):
            m.submodules[f"cell{row}"] = cell
            above, (chain, link) = cells[row - 1], divmod(row, chain_rows)
            m.d.comb += [
                cell.x_in.eq(self.x_in[row]),
                cell.sum_in.eq(above.sum_out if row else 0),
                cell.shadow_in.eq(above.shadow_out if link else self.w[chain]),
                self.x_out[row].eq(cell.x_out),
            ]
            if hardware.filter_mode:
                m.d.comb += cell.x_above.eq(above.x_below if row else self.x_top)

        for name in self._controls:
            arriving = getattr(self, f"{name}_in")
            m.d.comb += Cat(getattr(cell, name) for cell in cells).eq(arriving)
            m.d.comb += getattr(self, f"{name}_out").eq(self._hand_on(m, arriving, name))
        m.d.comb += self.total.eq(cells[-1].sum_out)
        if cells_wait(hardware):
            valid = self._hand_on(m, Cat(cell.valid for cell in cells), "was_valid")
            m.d.comb += [
                Cat(cell.valid for cell in cells).eq(Cat(self.valid, valid)),
                # An unused column has not moved, and its sum counts as zero.
                self.total.eq(Mux(valid[-1], cells[-1].sum_out, 0)),
            ]
        return m

    def _hand_on(self, m: Module, value: Value, name: str) -> Value:
        gated = self._hardware.clock_gating
        return latch(m, self.busy, value, name) if gated else delay(m, value, name)


class Array(wiring.Component):
    """The cells and the skew at their edges. `sums` follow `x` by `rows + cols - 1` cycles."""

    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        sums = Out(signed(ports.sum_bits(hardware.rows))).array(hardware.cols)
        super().__init__({"feed": In(array_feed(hardware)), "sums": sums})

    def elaborate(self, platform: Platform) -> Elaboratable:
        m = Module()
        hardware, feed = self._hardware, self.feed
        rows, cols = hardware.rows, hardware.cols
        points = Stages(m, "points", feed.width.any(), hardware.clock_gating)
        # One triangle of registers skews both the rows and a filter's columns.
        skewed = [points.delay(x, f"x{number}", number) for number, x in enumerate(feed.x)]
        swapped = data_register(rows - 1, "swapped")
        swap = Cat(feed.swap, swapped)
        m.d.sync += swapped.eq(swap)
        shift, weights = self._skew_tile(m)
        controls = {"shift": shift, "swap": swap}
        if hardware.filter_mode:
            controls["filter"] = self._filtering_rows(m, points, swap)

        xs, width = skewed[:rows], feed.width
        for number, sums in enumerate(self.sums):
            column = m.submodules[f"column{number}"] = Column(hardware)
            m.d.comb += [x_in.eq(x) for x_in, x in zip(column.x_in, xs, strict=True)]
            m.d.comb += [w.eq(chain[number]) for w, chain in zip(column.w, weights, strict=True)]
            m.d.comb += [getattr(column, f"{name}_in").eq(controls[name]) for name in controls]
            if hardware.filter_mode:
                m.d.comb += column.x_top.eq(skewed[number])
            if cells_wait(hardware):
                m.d.comb += [column.valid.eq(width > number), column.busy.eq(feed.busy)]
                width = delay(m, width, f"width{number}")
            late = cols - 1 - number
            m.d.comb += sums.eq(
                points.delay(column.total, f"sum{number}", late, stage=rows + number)
            )
            xs = column.x_out
            controls = {name: getattr(column, f"{name}_out") for name in controls}
        return only_while(feed.busy, m, hardware)

    def _skew_tile(self, m: Module) -> tuple[Value, list[list[Value]]]:
        """`shift` at the first column, and the weight that enters each chain of each column."""
        chain_rows = self._hardware.rows // len(self.feed.w)
        shifts, weights = [], []
        for chain, shift in enumerate(pieces(self.feed.shift, chain_rows)):
            late, row = chain * chain_rows, self.feed.w[chain]
            tile = Stages(m, f"tile{chain}", shift[0], self._hardware.clock_gating)
            shifts.append(delay(m, shift, f"shift{chain}", late))
            weights.append([tile.delay(w, f"w{chain}_{n}", late + n) for n, w in enumerate(row)])
        return Cat(shifts), weights

    def _filtering_rows(self, m: Module, points: Stages, swap: Value) -> Value:
        """The rows that take `x` from above, on the diagonal of the points.

        A row joins once the pass's first point has come down to it. Until then it takes `x` from
        the left, so that zero weights never meet a byte that is unknown.
        """
        rows = [self.feed.filter]
        for row in range(self._hardware.rows - 1):
            changes = swap[row] | points.valid(row)
            filled = latch(m, changes, rows[-1] & ~swap[row], f"filled{row}")
            rows.append(delay(m, rows[-1] & filled, f"filtering{row + 1}"))
        return Cat(rows)
