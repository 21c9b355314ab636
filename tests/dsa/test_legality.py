"""Each rule of `check_program` refuses an example that breaks it."""

from dataclasses import replace

import pytest

from diastole.dsa import isa
from diastole.dsa.encoding import decode, encode
from diastole.dsa.errors import UserError
from diastole.dsa.isa import Place, Region, Span, Storage
from diastole.dsa.legality import ProgramError, check_program
from tests.machines import SMALL
from tests.sim.programs import bank, copy, load, program, store, stream, vector
from tests.sim.test_iss import PRODUCT

MACHINE = SMALL.replace(
    filter_mode=True, int4_weights=True, runtime_addresses=True, weight_coding=True
)
NEXT = isa.Next((0,) * 15)
PATTERN = isa.Filter(line=8, taps=3, w_line_stride=-7, steps=(1, 2))
FILTER = replace(PRODUCT, depth=Span(3, 3, 2), filter=PATTERN)
PACKED = replace(PRODUCT, palette=isa.INT4)
COPY = copy(bank(1), bank(0))
BLOCK = isa.Transpose((1, 1, 1), 4, 4, bank(0), 4, (0,) * 3, bank(1), 4, (0,) * 3)
OPTIONAL = {
    "filter_mode": FILTER,
    "int4_weights": PACKED,
    "runtime_addresses": isa.SetRegister(1, bank(0)),
    "weight_coding": load(bank(1), Region.WORKSPACE, coded=True),
}


def on_machine(*instructions):
    return replace(program(*instructions), hardware=MACHINE)


def filter_with(**changes):
    return replace(FILTER, filter=replace(PATTERN, **changes))


def test_the_examples_are_legal_before_they_are_broken_and_survive_encoding():
    legal = on_machine(isa.Repeat(2), PRODUCT, *OPTIONAL.values(), COPY, BLOCK, NEXT)
    check_program(legal)
    assert decode(encode(legal), MACHINE) == legal.instructions


@pytest.mark.parametrize(
    ("instructions", "complaint"),
    [
        ([NEXT], "no repeat is open"),
        ([isa.Repeat(2)], "a repeat is still open"),
        ([*[isa.Repeat(1)] * 9, *[NEXT] * 9], "nest over 8 deep"),
        ([isa.Repeat(0), NEXT], "at least once"),
        ([replace(COPY, counts=(1, 1))], "counts has 2 items, not 5"),
        ([vector((4096,), stream(bank(1)), 0)], "counts = 4096 does not fit 12 bits"),
        ([vector((0,), stream(bank(1)), 0)], "a loop count is zero"),
        ([load(Place(0, 0, 0))], "place owns no bank"),
        ([load(bank(10))], "names bank 10 of only 10"),
        ([replace(PRODUCT, out=Place(0, 2, 1))], "names bank 2 of only 2"),
        ([replace(load(bank(1)), run_bytes=0)], "run_bytes is zero"),
        ([replace(load(bank(1)), limit=320)], "limit = 320 is not within the 256 bytes"),
        ([store(bank(0), Region.INPUTS)], "INPUTS is read-only"),
        ([replace(PRODUCT, depth=Span(5, 5, 2))], "depth has 5 and 5 lanes"),
        ([replace(PRODUCT, width=Span(5, 4, 1))], "width follows loop 1"),
        ([replace(PRODUCT, reduce_loops=5)], "reduces more loops than it has"),
        ([replace(FILTER, palette=isa.INT4)], "a filter has no palette"),
        ([replace(FILTER, depth=Span(3, 2, 2))], "one depth for every pass"),
        ([filter_with(steps=(1, 0))], "step is zero"),
        ([filter_with(steps=(1, 16))], "filter.steps = 16 does not fit 4 bits"),
        ([filter_with(taps=5)], "5 taps do not fit a line of 8 and 4 rows"),
        ([filter_with(line=7)], "output 7 begins beyond its line of 7 points"),
        ([replace(PACKED, palette=isa.Palette((128,) * 16))], "128 does not fit 8 bits"),
        ([replace(COPY, lanes=Span(5, 5))], "lanes has 5 and 5 lanes"),
        ([replace(COPY, reduce_loops=6)], "reduces more loops than it has"),
        ([replace(COPY, reduce_loops=1)], "stride in a reduced loop"),
        ([replace(COPY, out=replace(COPY.out, broadcast=True))], "out cannot be broadcast"),
        (
            [replace(COPY, a=isa.Stream(Storage.ACCUMULATOR, bank(0), (0,) * 5, broadcast=True))],
            "broadcasts the accumulator",
        ),
        ([replace(BLOCK, height=5)], "height = 5 is not from 1 to 4"),
        ([replace(BLOCK, width=0)], "width = 0 is not from 1 to 4"),
        ([isa.Table(bank(0), Storage.ACCUMULATOR)], "a table comes from the scratchpad"),
        ([isa.SetRegister(0, bank(0))], "register 0 stays zero"),
        ([load(bank(1, register=3)), isa.SetRegister(3, bank(0))], "which is set from data"),
    ],
)
def test_an_instruction_is_refused_with_the_rule_that_it_breaks(instructions, complaint):
    with pytest.raises(ProgramError, match=complaint):
        check_program(on_machine(*instructions))


def test_a_program_ends_with_a_halt_and_has_regions_of_whole_beats():
    with pytest.raises(ProgramError, match="does not end with halt"):
        check_program(replace(program(), instructions=(load(bank(0)),)))
    with pytest.raises(ProgramError, match="WORKSPACE is not whole bus beats"):
        check_program(replace(program(), region_bytes=(0, 100, 256, 256)))


@pytest.mark.parametrize("knob", OPTIONAL)
def test_what_belongs_to_a_knob_is_refused_on_a_machine_without_it(knob):
    with pytest.raises(ProgramError, match=f"needs a machine with {knob}"):
        check_program(program(OPTIONAL[knob]))
    with pytest.raises(UserError, match=f"needs a machine with {knob} = true"):
        encode(program(OPTIONAL[knob]))
