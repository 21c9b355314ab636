import itertools
import json

import pytest

import diastole
from diastole.loop.report.timeline import perfetto_trace, timeline
from tests.kernels import HOSTILE_NAMES
from tests.machines import SMALL, TINY

CLOCK_MHZ = 70


@pytest.fixture(scope="module")
def compiled(hostile):
    return diastole.compile(hostile, SMALL)


@pytest.fixture(scope="module")
def tracks(compiled):
    events = json.loads(perfetto_trace(compiled.program, CLOCK_MHZ))["traceEvents"]
    names = {each["args"]["name"]: each["tid"] for each in events if each["name"] == "thread_name"}
    slices = [each for each in events if each["ph"] == "X"]
    return {name: [each for each in slices if each["tid"] == tid] for name, tid in names.items()}


def test_a_trace_has_named_tracks_whose_slices_never_overlap(compiled, tracks):
    assert list(tracks) == ["load", "matrix", "vector", "store", "layers"]
    for slices in tracks.values():
        assert slices
        for first, second in itertools.pairwise(slices):
            for to_ns in (int, round):
                end_ns = to_ns(1e3 * first["ts"]) + to_ns(1e3 * first["dur"])
                assert end_ns <= to_ns(1e3 * second["ts"])
    first, *_, last = tracks["layers"]
    assert first["name"] == HOSTILE_NAMES[0]
    assert last["ts"] + last["dur"] == pytest.approx(compiled.cycles / CLOCK_MHZ, abs=2e-3)


def test_the_page_and_the_trace_agree_on_each_engines_busy_cycles(compiled, tracks):
    drawn = timeline(compiled.program)
    assert not drawn["partial"]
    for engine, stretches in drawn["engines"].items():
        assert sum(stretches[1::2]) == sum(each["args"]["cycles"] for each in tracks[engine])
        assert sum(stretches) <= compiled.cycles


def test_a_very_long_run_is_drawn_in_part_and_its_layers_whole():
    long = diastole.compile("heat2d:size=64,steps=100000", TINY)
    drawn = timeline(long.program)
    assert drawn["partial"]
    assert drawn["layers"][-1]["end"] == long.cycles
    assert len(json.dumps(drawn)) < 2_000_000
