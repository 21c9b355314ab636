import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from diastole.dsa.cost.macros import Macro, tile


def macro(words, bits, area_um2, ports=1, mask_bits=1, read_pj=1.0):
    return Macro(
        f"{words}x{bits}", words, bits, ports, area_um2, words / 100, read_pj, 2, 3, mask_bits
    )


def test_a_memory_between_sizes_mixes_macros():
    tiling = tile([macro(256, 32, 10), macro(1024, 32, 28)], 1280, 32, ports=1)
    assert sorted(each.words for each in tiling.macros) == [256, 1024]
    assert (tiling.area_um2, tiling.access_ns, tiling.leakage_uw) == (38, 10.24, 6)


def test_an_access_wakes_one_macro_in_each_column():
    tiling = tile([macro(256, 32, 10, read_pj=5)], 1024, 96, ports=1)
    assert (len(tiling.macros), tiling.read_pj, tiling.write_pj) == (12, 15, 6)


def test_two_ports_need_a_macro_with_two():
    single, dual = macro(256, 32, 10), macro(256, 32, 19, ports=2)
    assert tile([single, dual], 256, 32, ports=1).macros == (single,)
    assert tile([single, dual], 256, 32, ports=2).macros == (dual,)
    assert tile([single], 256, 32, ports=2) is None


@pytest.mark.parametrize(("mask_bits", "macros"), [(0, 4), (16, 4), (8, 1), (1, 1)])
def test_byte_writes_need_a_byte_mask_or_a_macro_per_byte(mask_bits, macros):
    tiling = tile([macro(256, 32, 10, mask_bits=mask_bits)], 256, 32, ports=1, mask_bits=8)
    assert len(tiling.macros) == macros


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 100), min_size=3, max_size=3), st.integers(1, 1200))
def test_a_column_is_as_cheap_as_exhaustive_search_finds(areas, words):
    depths = (64, 128, 256)
    best = min(
        sum(count * area for count, area in zip(counts, areas, strict=True))
        for counts in itertools.product(range(20), range(11), range(6))
        if sum(count * depth for count, depth in zip(counts, depths, strict=True)) >= words
    )
    macros = [macro(depth, 8, area) for depth, area in zip(depths, areas, strict=True)]
    tiling = tile(macros, words, 8, ports=1)
    assert tiling.area_um2 == best
    assert sum(each.words for each in tiling.macros) >= words
