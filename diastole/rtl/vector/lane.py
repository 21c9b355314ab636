"""One lane of the pointwise pipeline. No setting changes while a point needs it."""

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib.wiring import In, Out

from diastole.dsa.fixed import INT32_MAX, INT32_MIN, Alu
from diastole.dsa.isa import TABLE_ENTRIES, Combine, Product
from diastole.dsa.latency import FINISH_CYCLES
from diastole.dsa.memories import Sram
from diastole.rtl.gating import Stages
from diastole.rtl.library import Replicated
from diastole.rtl.logic import data_register, latch, low_ones, wire
from diastole.rtl.sram import SramWrapper

LANE_MODULE = "diastole_lane"
SOURCES = "abcde"
INT32 = signed(32)
COMBINE_STAGE = 6
"""Cycles from the operands to `Lane.active`. `first` and `valid` come one later."""


def combine(operation: Value, a: Value, b: Value) -> Value:
    """The sum, minimum or maximum of two int32 values."""
    extreme = Mux((a < b) ^ (operation == Combine.MAX), a, b)
    return Mux(operation == Combine.ADD, (a + b)[:32].as_signed(), extreme)


class Lane(Replicated):
    """From the operand registers to the reduction over loops, in `LANE_CYCLES`.

    If it is `gated`, bit n of `stages` says that a point stands n cycles behind the operands.
    """

    def __init__(self, gated: bool = False) -> None:
        self._gated = gated
        members = {
            "load": In(1),
            "immediates": In(INT32).array(len(SOURCES)),
            "window": In(INT32),
            "take_window": In(len(SOURCES)),
            "vector": In(INT32),
            "take_vector": In(len(SOURCES)),
            "real": In(1),
            "pad": In(INT32),
            "alu": In(4),
            "lift": In(5),
            "product": In(2),
            "combine": In(2),
            "reduce": In(2),
            "active": In(1),
            "first": In(1),
            "valid": In(1),
            "reduced": Out(INT32),
        }
        if gated:
            members["stages"] = In(COMBINE_STAGE + 1)
        super().__init__(LANE_MODULE, members)

    def build(self) -> Module:
        m = Module()
        a, b, c, d, e = (self._operand(m, source) for source in range(len(SOURCES)))
        points = Stages(m, "point", self.stages if self._gated else Const(1), self._gated)
        value, amount = self._alu(m, wire(m, Mux(self.real, a, self.pad), "guarded"), b)
        value, amount = points.delay(value, "value1"), points.delay(amount, "amount1")
        c, d = points.delay(c, "c1"), points.delay(d, "d1")

        lifted = wire(m, Mux(amount[5], 0, (value.as_unsigned() << amount[:5])[:32]), "lifted")
        select = self.product == Product.SELECT
        # Whether `lifted` is zero is found beside the shifter instead of behind it.
        holds = (value[::-1] & ~low_ones(amount, 32)).any()
        # A select goes on through the multiplier, as its result times one.
        value = points.delay(Mux(select, Mux(holds, c, d).as_unsigned(), lifted), "value2", stage=1)
        multiplier = points.delay(Mux(select, 1, c.as_unsigned()), "multiplier2", stage=1)
        shift = points.delay(Mux(select, 0, d[:6]), "shift2", stage=1)
        scaled = self._scale(m, points, value, multiplier, shift)

        e = points.delay(e, "e6", COMBINE_STAGE)
        extreme = Mux(self.reduce == Combine.MIN, INT32_MAX, INT32_MIN)
        identity = Mux(self.reduce == Combine.ADD, 0, extreme)
        value = Mux(self.active, combine(self.combine, scaled, e), identity)
        value = points.delay(value, "value7", stage=COMBINE_STAGE)

        reduced = data_register(INT32, "reduced8")
        with m.If(self.valid):
            m.d.sync += reduced.eq(Mux(self.first, value, combine(self.reduce, reduced, value)))
        m.d.comb += self.reduced.eq(reduced)
        return m

    def _operand(self, m: Module, source: int) -> Signal:
        """A source keeps its value until it is read again."""
        operand = data_register(INT32, SOURCES[source])
        with m.If(self.load):
            m.d.sync += operand.eq(self.immediates[source])
        with m.Elif(self.take_window[source]):
            m.d.sync += operand.eq(self.window)
        with m.Elif(self.take_vector[source]):
            m.d.sync += operand.eq(self.vector)
        return operand

    def _alu(self, m: Module, a: Value, b: Value) -> tuple[Value, Value]:
        """Stage 1: the result, and how far to shift it left. SHL shares the lift's shifter."""
        adds, reverses = self.alu == Alu.ADD, self.alu == Alu.RSUB
        total = Mux(reverses, ~a, a) + Mux(adds | reverses, b, ~b) + ~adds
        total = wire(m, total[:33], "total")
        less, equal = total[32], a == b
        results = {
            (Alu.ADD, Alu.SUB, Alu.RSUB): total,
            (Alu.MIN, Alu.MAX): Mux(less ^ (self.alu == Alu.MAX), a, b),
            (Alu.AND,): a & b,
            (Alu.OR,): a | b,
            (Alu.XOR,): a ^ b,
            (Alu.LT,): less,
            (Alu.LE,): less | equal,
            (Alu.EQ,): equal,
            (Alu.NE,): ~equal,
            (Alu.CLZ,): _leading_zeros(m, a),
        }
        value = Signal(INT32, name="result")
        with m.Switch(self.alu):
            for operations, result in results.items():
                with m.Case(*map(int, operations)):
                    m.d.comb += value.eq(result)
            with m.Default():
                m.d.comb += value.eq(a)
        return value, self.lift + Mux(self.alu == Alu.SHL, b[:5], 0)

    def _scale(
        self, m: Module, points: Stages, value: Value, multiplier: Value, shift: Value
    ) -> Value:
        """Stages 3 to 6: `fixed.scale`, as four 16-bit products, a bias and one shift."""
        halves = [(word[:16], word[16:].as_signed()) for word in (value, multiplier)]
        low, cross_a, cross_b, high = (
            points.delay(left * right, f"product3_{2 * i + j}", stage=2)
            for i, left in enumerate(halves[0])
            for j, right in enumerate(halves[1])
        )
        negative = points.delay(value[31] ^ multiplier[31], "negative3", stage=2)
        shift = points.delay(shift, "shift3", stage=2)

        bias = wire(m, self._bias(m, shift, negative), "bias")
        low = points.delay((low + bias[:16])[:32], "low4", stage=3)
        middle = points.delay(cross_a + cross_b + bias[16:32], "middle4", stage=3)
        high = points.delay((high + bias[32:])[:32], "high4", stage=3)

        total = points.delay(Cat(low[:16], (Cat(low[16:], high) + middle)[:48]), "total5", stage=4)
        negative = points.delay(negative, "negative5", 2, stage=3)
        shift = points.delay(shift, "shift5", 2, stage=3)

        # The largest product plus the largest bias reaches bit 63 and is still positive.
        sign = wire(m, total[63] & negative, "sign")
        coarse = wire(m, Mux(shift[5], Cat(total[32:], sign.replicate(32)), total), "coarse")
        lost = (coarse[31:] ^ sign.replicate(33)) & ~Cat(low_ones(shift[:5], 32), Const(0, 1))
        saturates = lost.any() & self.product.matches(Product.ONCE, Product.TWICE)
        shifted = (coarse >> shift[:5])[:32].as_signed()
        scaled = Mux(saturates, Mux(sign, INT32_MIN, INT32_MAX), shifted)
        return points.delay(scaled, "scaled6", stage=5)

    def _bias(self, m: Module, shift: Value, negative: Value) -> Value:
        """What to add to the product so that shifting it right rounds it.

        Half of the last place rounds ties upward, and one less rounds them downward. Rounding
        twice adds a half at bit 30 as well, and its "one less" is one at bit 31.
        """
        partial = wire(m, low_ones(shift[:5], 32), "partial")
        dropped = wire(m, Mux(shift[5], Cat(Const(-1, 32), partial), partial), "dropped")
        almost_half = dropped.shift_right(1)
        half = wire(m, dropped ^ almost_half, "half")
        once = Mux(negative, almost_half, half)
        twice = Mux(shift[5], Mux(negative, almost_half[30:].shift_left(30), half | 1 << 30), half)
        return Mux(self.product == Product.ONCE, once, Mux(self.product == Product.TWICE, twice, 0))


def _leading_zeros(m: Module, value: Value) -> Value:
    """A binary search for the highest set bit."""
    count = []
    while len(value) > 1:
        low, high = value[: len(value) // 2], value[len(value) // 2 :]
        count.append(wire(m, ~high.any(), f"zeros{len(high)}"))
        value = wire(m, Mux(count[-1], low, high), f"search{len(high)}")
    return Mux(value, Cat(reversed(count)), 32)


class Finisher(Replicated):
    """The clamp and the table of one lane, in `FINISH_CYCLES`. `low` is at most `high`."""

    def __init__(self, table: Sram, gated: bool) -> None:
        self._table, self._gated = table, gated
        members = {
            "value": In(INT32),
            "low": In(INT32),
            "high": In(INT32),
            "lookup": In(1),
            "stages": In(FINISH_CYCLES),
            "fill": In(1),
            "fill_index": In(range(TABLE_ENTRIES)),
            "fill_value": In(32),
            "result": Out(32),
        }
        super().__init__("diastole_finisher", members)

    def build(self) -> Module:
        """Bit n of `stages` comes n cycles after a value that is to be written."""
        m = Module()
        table = m.submodules.table = SramWrapper(self._table)
        value, low, high = self.value, self.low, self.high
        results, (_, look, keep) = Stages(m, "result", self.stages, self._gated), self.stages
        clamped = results.delay(Mux(value < low, low, Mux(value > high, high, value)), "clamped")
        passed = results.delay(clamped, "passed", stage=1)
        result = Mux(self.lookup, table.read_data, passed.as_unsigned())
        m.d.comb += [
            table.enable.eq(self.fill | look & self.lookup),
            table.write.eq(self.fill),
            table.address.eq(Mux(self.fill, self.fill_index, clamped[: len(table.address)])),
            table.write_mask.eq(1),
            table.write_data.eq(self.fill_value),
            self.result.eq(latch(m, keep, result, "kept")),
        ]
        return m
