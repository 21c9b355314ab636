"""Loop nests, guards and the bank decoder, each against its plain definition."""

import itertools

import pytest
from amaranth import Const, Module, Signal, signed

from diastole.dsa.fixed import INT32_MAX, INT32_MIN
from diastole.rtl.banks import locate
from diastole.rtl.gating import Stages
from diastole.rtl.loops import GUARD_CYCLES, Nest, real_lanes, walk
from tests.rtl.bench import simulate


@pytest.mark.parametrize("counts", [(1, 1, 1), (3, 1, 2), (1, 4, 3), (4095, 1, 1)])
def test_a_walk_visits_an_affine_function_in_loop_order(counts):
    m, load, strides = Module(), Signal(), (5, -70, 300)
    nest = Nest(m, "nest", [Const(count, 12) for count in counts], load)
    steps = [Const(stride, signed(10)) for stride in strides]
    position = walk(m, "position", Const(9, 12), steps, load, nest.move)
    seen = []

    async def testbench(context):
        context.set(load, 1)
        context.set(nest.step, 1)
        while not (seen and seen[-1][1]):
            await context.tick()
            context.set(load, 0)
            seen.append((context.get(position), context.get(nest.final)))

    simulate(m, testbench)
    points = itertools.product(*map(range, reversed(counts)))
    assert [at for at, _ in seen] == [(9 + 5 * i - 70 * j + 300 * k) % 4096 for k, j, i in points]


@pytest.mark.parametrize("per_lane", [0, 1])
def test_a_guard_holds_between_zero_and_its_bound(per_lane):
    m, position, bound = Module(), Signal(signed(32)), Signal(31)
    real = real_lanes(
        m, Stages(m, "points", Const(1), gated=False), "real", position, bound, Const(per_lane), 4
    )
    starts = (INT32_MIN, *range(-5, 8), INT32_MAX - 2, INT32_MAX)

    async def testbench(context):
        for start, limit in itertools.product(starts, (0, 1, 3, 6, INT32_MAX)):
            context.set(position, start)
            context.set(bound, limit)
            await context.tick().repeat(GUARD_CYCLES)
            wanted = sum((0 <= start + per_lane * lane < limit) << lane for lane in range(4))
            assert context.get(real) == wanted, (start, limit)

    simulate(m, testbench)


@pytest.mark.parametrize(("banks", "words"), [(4, 8), (5, 4), (5, 6), (7, 9)])
def test_an_address_hits_its_bank_only_if_that_is_owned(banks, words):
    m, address, owned = Module(), Signal(6), 0b1011101
    access = locate(
        m,
        Stages(m, "requests", Const(1), gated=False),
        "access",
        address,
        Const(owned, banks),
        words,
    )

    async def testbench(context):
        for value in range(64):
            context.set(address, value)
            await context.tick()
            bank, word = divmod(value, words)
            assert context.get(access.hits) == (1 << bank & owned if bank < banks else 0)
            if bank < banks:
                assert (context.get(access.bank), context.get(access.word)) == (bank, word)

    simulate(m, testbench)
