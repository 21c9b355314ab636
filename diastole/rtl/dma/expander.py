"""Expands the code of `dsa.coding`, a beat a cycle."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from diastole.dsa import coding
from diastole.dsa.coding import LEAST_WIDTH, MOST_WIDTH, PLANES_PER_BEAT, WIDTH_BITS
from diastole.dsa.hardware import Hardware
from diastole.rtl.library import Platform
from diastole.rtl.logic import data_register, pick, pieces, wire

_KEPT_BEATS = 3
"""A group's planes may lie in this many."""


class Expander(wiring.Component):
    """A `valid` beat that is the `first` of its run starts afresh.

    `completes` marks the beat that ends a group, of which `groups_before` came earlier in the run.
    The `group`'s bytes follow a cycle later.
    """

    def __init__(self, hardware: Hardware) -> None:
        self._bus_bytes = hardware.bus_bytes
        super().__init__(
            {
                "valid": In(1),
                "first": In(1),
                "beat": In(8 * hardware.bus_bytes),
                "completes": Out(1),
                "groups_before": Out(hardware.address_bits + 1),
                "group": Out(8 * coding.group_bytes(hardware.bus_bytes)),
            }
        )

    def elaborate(self, platform: Platform) -> Module:
        m = Module()
        per_header = coding.header_groups(self._bus_bytes)
        header = data_register(per_header * WIDTH_BITS, "header")
        widths_left = data_register(range(per_header + 1), "widths_left")
        planes = data_register(range(MOST_WIDTH), "planes")
        """How many have come that belong to no complete group."""
        width_code = data_register(WIDTH_BITS, "width_code")
        kept = data_register(_KEPT_BEATS * len(self.beat), "kept")
        groups = data_register(len(self.groups_before), "groups")

        is_header = wire(m, self.first | (widths_left == 0), "is_header")
        # A beat brings as many planes as the narrowest group has.
        surplus = wire(m, planes - header[:WIDTH_BITS] + (PLANES_PER_BEAT - LEAST_WIDTH), "surplus")
        m.d.comb += self.completes.eq(self.valid & ~is_header & (surplus >= 0))
        m.d.comb += self.groups_before.eq(groups)
        with m.If(self.valid & is_header):
            m.d.sync += [header.eq(self.beat), widths_left.eq(per_header)]
            with m.If(self.first):
                m.d.sync += [planes.eq(0), groups.eq(0)]
        with m.Elif(self.valid):
            m.d.sync += kept.eq(Cat(kept[len(self.beat) :], self.beat))
            m.d.sync += planes.eq(Mux(self.completes, surplus, planes + PLANES_PER_BEAT))
        with m.If(self.completes):
            m.d.sync += [
                width_code.eq(header),
                header.eq(header[WIDTH_BITS:]),
                widths_left.eq(widths_left - 1),
                groups.eq(groups + 1),
            ]
        m.d.comb += self.group.eq(self._bytes(m, kept, planes, width_code))
        return m

    def _bytes(self, m: Module, kept: Value, surplus: Signal, width_code: Value) -> Value:
        """The group that ends `surplus` planes below the top of `kept`, sign-extended."""
        size = coding.group_bytes(self._bus_bytes)
        ends = (len(kept) - count * size for count in range(PLANES_PER_BEAT))
        choices = [kept[end - MOST_WIDTH * size : end] for end in ends]
        top = pieces(pick(m, surplus[:2], choices, "top_planes"), size)
        extended = [
            Cat(*top[-width:], *[top[-1]] * (MOST_WIDTH - width))
            for width in range(LEAST_WIDTH, MOST_WIDTH + 1)
        ]
        planes = pieces(pick(m, width_code, extended, "group_planes"), size)
        return Cat(plane[byte] for byte in range(size) for plane in planes)
