"""A single-port accumulator keeps the pace of two ports, however wide the lanes and tiles are."""

import pytest

from diastole.compiler.pipeline import compile_workload
from diastole.compiler.workloads.builder import LINEAR, Builder
from diastole.dsa.hardware import Hardware
from tests.compiler.checks import assert_matches_evaluator


def residual(channels, size):
    """The sum takes several passes of the array, and the addition several of the lanes."""
    net = Builder()
    x = net.image(6, 8, channels)
    layer = net.conv("layer", x, channels, size, keep=LINEAR) if size else net.depthwise("layer", x)
    return net.finish(net.add("add", layer, x))


@pytest.mark.parametrize("lanes", [2, 4, 8])
@pytest.mark.parametrize(("channels", "size"), [(32, 1), (20, 3), (21, 1), (27, 0)])
def test_a_tile_of_several_rows_of_columns(lanes, channels, size):
    workload = residual(channels, size)
    two_ports = Hardware(rows=16, cols=8, vector_lanes=lanes, filter_mode=True)
    hardware = two_ports.replace(single_port_accumulator=True)
    (nest,) = compile_workload(workload, hardware)._attempt.residency.outline.nests
    text = f'version = 2\n[stage.layer]\ntile = {{ "{nest.loops[nest.lane].name}" = {channels} }}'
    compiled = compile_workload(workload, hardware, schedules=text)
    assert_matches_evaluator(compiled)
    assert compiled.cycles <= 1.2 * compile_workload(workload, two_ports, schedules=text).cycles
