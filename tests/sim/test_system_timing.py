"""The timing model on memory systems. tests/rtl/test_bus.py shows that it equals the RTL."""

import dataclasses

import pytest

from diastole.dsa import bus, isa
from diastole.dsa.encoding import encode
from diastole.dsa.isa import Region
from diastole.dsa.system import BUFFERS, Memory, System
from diastole.dsa.system_file import MemoryTable, SystemFile, apply_system
from diastole.sim.timing import count_cycles, time_program, traffic
from tests.machines import SMALL
from tests.sim.programs import BYTES, ONCE, bank, load, program, store
from tests.sim.random_transfers import PACED, random_system, random_transfers

FLASH = apply_system("mcu-flash", SMALL, 100)[0]


def on(hardware, *instructions):
    return dataclasses.replace(program(*instructions), hardware=hardware)


def weights(size_bytes, offset=0, limit=1 << 30):
    beats = -(-(offset % SMALL.bus_bytes + size_bytes) // SMALL.bus_bytes)
    return isa.Load(Region.CONSTANTS, offset, 1, limit, bank(1), size_bytes, beats, *ONCE)


def stepping(count, step, *body):
    return (isa.Repeat(count), *body, isa.Next((step, *(0,) * (isa.REGISTERS - 2))))


def steady_cycles(hardware, step, *body):
    few, more = (count_cycles(on(hardware, *stepping(count, step, *body))) for count in (99, 199))
    return (more - few) / 100


def one_memory(**limits):
    memory = Memory(name="ram", holds=BUFFERS, latency_cycles=20, bytes_per_cycle=2, **limits)
    hardware = SMALL.replace(paced_bursts=True, ordered_bus=True)
    return hardware.with_system(System("one", (memory,)))


@pytest.mark.parametrize("size_bytes", [64, 320, 2048])
def test_aligned_weights_stream_at_the_flashs_rate_despite_two_outstanding_bursts(size_bytes):
    assert steady_cycles(FLASH, size_bytes, weights(size_bytes)) == size_bytes + 1


def test_a_run_pauses_only_for_the_short_bursts_that_its_addresses_can_give():
    def pauses(step, load):
        return bus.pauses(stepping(99, step, load), FLASH)[1]

    assert pauses(0, weights(512, offset=8)) == 0
    assert pauses(0, weights(512, offset=2040)) == 1
    assert pauses(0, weights(8)) == 1
    assert pauses(8, weights(512)) == 0  # All 99 of them end before the first edge.
    assert pauses(520, weights(512)) == 1
    assert pauses(520, weights(16)) == 2
    assert pauses(512, weights(512, limit=98 * 512)) == 3


def test_with_one_outstanding_burst_each_pays_the_latency_and_its_own_cost():
    free = steady_cycles(one_memory(), 2048, weights(2048))
    limited = steady_cycles(one_memory(outstanding_bursts=1, burst_cycles=30), 2048, weights(2048))
    assert free == 1024 + 1
    assert 30 + 20 - 4 <= limited - free <= 30 + 20


def test_reads_and_writes_add_up_only_where_they_share_the_bandwidth():
    both, each = (load(bank(1)), store(bank(2))), BYTES / 2
    assert each <= steady_cycles(one_memory(), 0, *both) < 1.1 * each
    assert 2 * each < steady_cycles(one_memory(shared_bandwidth=True), 0, *both) < 2.6 * each


@pytest.mark.parametrize("limits", [(), (("outstanding_bursts", 2), ("burst_ns", 100))])
def test_work_bound_by_a_physical_memory_takes_the_same_time_at_any_clock(limits):
    memory = MemoryTable("ram", BUFFERS, (("gb_per_s", 0.3), ("latency_ns", 90), *limits))

    def microseconds(clock_mhz):
        hardware, _ = apply_system(SystemFile("slow", (memory,)), SMALL, clock_mhz)
        return count_cycles(on(hardware, *stepping(500, 2048, weights(2048)))) / clock_mhz

    expected = 500 * 2048 / 300 + (500 * 0.1 if limits else 0)
    for clock_mhz in (41, 133, 500, 1999):
        assert microseconds(clock_mhz) == pytest.approx(expected, rel=0.01)


def test_traffic_goes_to_the_memory_that_holds_each_region_and_includes_the_fetch():
    nest = on(FLASH, *stepping(7, 0, *stepping(5, 0, weights(60, offset=5)), store(bank(0))))
    assert traffic(nest, time_program(nest)) == {
        "flash": (35 * 72, 0),
        "sram": (BYTES + len(encode(nest)), 7 * BYTES),
    }


def test_a_repeat_beyond_the_instruction_buffer_is_fetched_each_time():
    body = [weights(8)] * 100
    few, more = (time_program(on(SMALL, *stepping(n, 0, *body))).fetch_bytes for n in (10, 1010))
    body_bytes = 100 * 3 * 16
    assert body_bytes <= (more - few) / 1000 <= body_bytes + 1024 * SMALL.instruction_kib


@pytest.mark.parametrize("seed", range(8))
def test_skipping_ahead_equals_following_every_instruction(seed):
    random, _ = random_transfers(random_system(PACED, seed), seed, blocks=1 + seed % 3)
    body = stepping(3, 0, *stepping(9, 0, *random.instructions[7:-3]))
    looped = dataclasses.replace(random, instructions=(*body, isa.Halt()))
    followed, skipped = time_program(looped, trace=True, max_spans=10**9), time_program(looped)
    assert dataclasses.replace(followed, spans=()) == skipped
    assert count_cycles(looped) == skipped.cycles
