"""Coded loads and run-time addresses on the instruction-level simulator, against NumPy."""

import dataclasses

import numpy as np
import pytest

from diastole.dsa import coding, isa
from diastole.dsa.isa import Region
from diastole.sim import iss
from tests.machines import SMALL
from tests.sim.programs import BYTES, ONCE, X, bank, load, program, store

MACHINE = SMALL.replace(weight_coding=True, runtime_addresses=True)
TABLE = X.reshape(16, 16) >> 3
PLAIN = TABLE.tobytes()
CODE = coding.encode(PLAIN, MACHINE.bus_bytes)
BEATS = len(CODE) // MACHINE.bus_bytes


def run(instructions, words=(), constants=PLAIN):
    x = np.array([*words, *(0,) * (BYTES // 4 - len(words))], "<i4").view(np.int8)
    built = dataclasses.replace(
        program(*instructions),
        hardware=MACHINE,
        region_bytes=(BYTES,) * len(Region),
        pack=constants.__bytes__,
    )
    return iss.run(built, {"x": x})["y"].reshape(TABLE.shape)


def each_word(count, transfer):
    """`transfer` at the offset in each word of bank 0, with register 2 at successive rows."""
    steps = (4, 16, *(0,) * (isa.REGISTERS - 3))
    return isa.Repeat(count), isa.SetRegister(15, bank(0, register=1)), transfer, isa.Next(steps)


def row(kind, region, **options):
    return kind(region, 0, 15, BYTES, bank(1, register=2), 16, 2, *ONCE, **options)


def test_words_from_data_gather_rows():
    indices = np.random.default_rng(0).integers(0, 16, 16)
    gather = each_word(16, row(isa.Load, Region.CONSTANTS))
    np.testing.assert_array_equal(run([*gather, store(bank(1))], 16 * indices), TABLE[indices])


def test_a_store_out_of_range_is_dropped():
    filled = load(bank(1), Region.CONSTANTS), store(bank(1))
    scatter = each_word(5, row(isa.Store, Region.OUTPUTS))
    expected = TABLE.copy()
    expected[9], expected[15, 8:] = TABLE[1], TABLE[4, :8]
    offsets = (-16, 9 * 16, BYTES, -(1 << 31), BYTES - 8)
    np.testing.assert_array_equal(run([*filled, *scatter], offsets), expected)


def coded(offset=0, beats=BEATS, region=Region.CONSTANTS):
    return isa.Load(region, offset, 0, BYTES, bank(1), BYTES, beats, *ONCE, coded=True)


def test_a_coded_load_expands_to_the_weights():
    assert len(CODE) < 0.7 * BYTES
    np.testing.assert_array_equal(run([coded(), store(bank(1))], constants=CODE), TABLE)


@pytest.mark.parametrize(
    ("wrong", "complaint"),
    [
        (coded(offset=4), "starts 4 bytes into a beat"),
        (coded(beats=BEATS - 1), "not the code of 256 bytes"),
        (coded(beats=33), "not within its limit"),
        (coded(region=Region.WORKSPACE), "constants or the inputs"),
    ],
)
def test_a_coded_load_that_the_hardware_would_not_guarantee_is_refused(wrong, complaint):
    with pytest.raises(iss.ProgramError, match=complaint):
        run([wrong], constants=CODE)
