from dataclasses import replace

import numpy as np
import pytest

from diastole.dsa import isa
from diastole.dsa.errors import UserError
from diastole.dsa.isa import Guard, Place, Region, Span, Storage
from diastole.sim import iss
from diastole.sim.iss import matrix, transfer
from diastole.sim.iss import vector as vector_semantics
from tests.machines import SMALL, TINY
from tests.random_programs import random_hardware, random_program
from tests.sim.programs import X, bank, copy, load, program, store, stream, vector

ROWS = Place(0, 0, 1)
# Eight rows of 7 bytes times 7x5 weights, in two passes of depth 4 and 3.
PRODUCT = isa.Matrix(
    counts=(8, 1, 2, 1, 1, 1),
    x=bank(0),
    x_strides=(7, 0, 4, 0, 0, 0),
    w=bank(0, 100),
    w_strides=(20, 0, 0, 0),
    w_row_stride=5,
    out=ROWS,
    out_strides=(2, 0, 0, 0, 0, 0),
    depth=Span(4, 3, 2),
    width=Span(5, 5, 2),
    reduce_loops=1,
)
DRAIN = (
    vector(
        (16,),
        stream(bank(1), 16, storage=Storage.I32),
        stream(ROWS, 1, storage=Storage.ACCUMULATOR),
    ),
    store(bank(1)),
)


def run(*instructions, dtype="int8", **options):
    return iss.run(program(*instructions, dtype=dtype), {"x": X}, **options)["y"]


def same(first, second):
    return all(np.array_equal(first[name], second[name]) for name in first)


def test_passes_with_tails_make_a_matrix_product():
    expected = np.zeros((8, 8), int)
    expected[:, :5] = X[:56].reshape(8, 7).astype(int) @ X[100:135].reshape(7, 5)
    assert run(PRODUCT, *DRAIN, dtype="int32").tolist() == expected.ravel().tolist()


def test_a_deep_product_is_exact_beyond_the_24_bits_of_float32():
    deep = replace(PRODUCT, counts=(8, 1, 4095, 1, 1, 1), x_strides=(0,) * 6, w_strides=(0,) * 4)
    ones = np.full_like(X, 127)
    y = iss.run(program(deep, *DRAIN, dtype="int32"), {"x": ones})["y"]
    assert y[0] == 127 * 127 * (4 * 4095 - 1)


def test_guards_pad_a_window_that_starts_below_address_zero():
    guards = (Guard(-1, 256, (1, 4, 0, 0, 0, 0), per_lane=True), Guard())
    options = {"reduce": isa.Combine.MAX, "reduce_loops": 1, "guards": guards, "pad": 99}
    pool = vector((3, 64), stream(bank(1), 0, 4), stream(bank(0, -1), 1, 4), **options)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(X, 1, constant_values=99), 3)
    assert run(pool, store(bank(1))).tolist() == windows.max(axis=1).tolist()


def test_repeats_step_registers_and_phases_alternate_banks():
    place = bank(2, phase=1)
    body = (
        replace(load(place, size_bytes=64, offset=192, flip=1), register=1),
        replace(store(place, size_bytes=64), register=2),
    )
    y = run(isa.Repeat(4), *body, isa.Next((-64, 64, *(0,) * 13)))
    assert y.tolist() == X.reshape(4, 64)[::-1].ravel().tolist()


def test_transpose_then_table_lookup():
    blocks = isa.Transpose((4, 4, 1), 4, 4, bank(0), 16, (4, 64, 0), bank(1), 16, (64, 4, 0))
    table = isa.Table(bank(0), Storage.I8)
    y = run(blocks, table, copy(bank(2), bank(1), lookup=True), store(bank(2)))
    assert y.tolist() == X[X.reshape(16, 16).T.ravel().view(np.uint8)].tolist()


def test_memory_that_was_never_written_holds_garbage_that_follows_the_seed():
    for instructions in ([store(bank(3))], [load(bank(1), Region.WORKSPACE), store(bank(1))], []):
        assert run(*instructions).tolist() == run(*instructions).tolist()
        assert (run(*instructions) != run(*instructions, seed=1)).mean() > 0.9


TO_WORKSPACE = store(bank(0), Region.WORKSPACE)
READ_BACK = (TO_WORKSPACE, load(bank(1), Region.WORKSPACE, fence=True))
PREPARED = (copy(bank(2), bank(0), c=3), *READ_BACK)
OVERWRITE = store(bank(2), Region.WORKSPACE)


@pytest.mark.parametrize(
    ("instructions", "complaint"),
    [
        ([copy(bank(1), bank(0, -1))], "a touches address .* outside its banks 0 to 0"),
        ([copy(bank(1, SMALL.bank_bytes - 255), bank(0))], "out touches address"),
        ([load(bank(9, phase=1), flip=1)], "phase 1 moves place past the last bank"),
        ([load(bank(10))], "names bank 10 of only 10"),
        ([replace(load(bank(1)), offset=1)], "32 beats of 8 bytes do not cover"),
        ([store(bank(0), offset=8)], "bytes 8 to 263 of OUTPUTS, outside its limit"),
        ([replace(PRODUCT, out=Place(1, 0, 1))], "not on whole rows"),
        ([replace(PRODUCT, out_strides=(0,) * 6)], "writes an accumulator row twice"),
        ([copy(bank(0, 4), bank(0))], "a reads what an earlier point wrote"),
        (
            [isa.Transpose((1, 1, 1), 4, 4, bank(0), 4, (0,) * 3, bank(0, 15), 4, (0,) * 3)],
            "overlap",
        ),
        (
            [TO_WORKSPACE, load(bank(0), Region.WORKSPACE), store(bank(0))],
            r"instruction 2 \(load.* which instruction 1 \(store.* no fence",
        ),
        ([*PREPARED, OVERWRITE, store(bank(1))], r"instruction 4 \(store.* neither a fence nor"),
    ],
)
def test_an_illegal_program_is_refused_with_the_rule_that_it_breaks(instructions, complaint):
    with pytest.raises(iss.ProgramError, match=complaint):
        run(*instructions)


@pytest.mark.parametrize(
    "ordered",
    [
        [replace(OVERWRITE, fence=True)],
        [copy(bank(3), bank(1)), copy(bank(2), bank(3)), OVERWRITE],
        [store(bank(1)), OVERWRITE],
    ],
    ids=["fence", "chain of banks", "engine order"],
)
def test_a_store_may_overwrite_what_a_finished_load_read(ordered):
    assert run(*PREPARED, *ordered, store(bank(1)), hidden_races=False).tolist() == X.tolist()


def test_the_race_that_is_reported_is_the_one_that_reaches_an_output():
    harmless = (TO_WORKSPACE, load(bank(1), Region.WORKSPACE))
    assert run(*harmless, store(bank(0))).tolist() == X.tolist()
    with pytest.raises(iss.ProgramError, match=r"^instruction 2 "):
        run(*harmless, store(bank(0)), hidden_races=False)
    with pytest.raises(iss.ProgramError, match=r"^instruction 3 "):
        run(*harmless, load(bank(2), Region.WORKSPACE), *harmless, store(bank(2)))


def test_an_input_of_the_wrong_type_is_named():
    with pytest.raises(UserError, match=r"'x' must be int8 of shape \(256,\), not int16"):
        iss.run(program(), {"x": X.astype(np.int16)})


@pytest.mark.parametrize("seed", range(6))
def test_random_programs_are_defined_whatever_the_garbage_and_the_batch_size(seed, monkeypatch):
    hardware = (TINY, SMALL, random_hardware(seed, largest_side=128))[seed % 3]
    case = random_program(hardware, seed)
    outputs = iss.run(*case, hidden_races=False)
    monkeypatch.setattr(matrix, "_BOX_ELEMENTS", 1)
    monkeypatch.setattr(vector_semantics, "_BOX_ELEMENTS", 3 * hardware.vector_lanes)
    monkeypatch.setattr(transfer, "_BOX_BYTES", 1)
    assert same(outputs, iss.run(*case, seed=1))
