"""A router that gets nowhere is stopped. The counts are from nextpnr's logs of 8x8 machines."""

import pytest

from diastole.dsa.cost.devices import device
from diastole.rtl.synthesis import fpga, tools

CONVERGING = [57466, 33871, 18873, 10710, 6664, 2741, 1351, 54, 45, 44, 42, 12, 17, 12, 11, 0]
STALLING = [50820, 33480, 23052, 15983, 11626, 9000, 5695, 5031, 4478, 4191, 3802]


def log_of(counts):
    return "".join(f"Info: iter=1 wires=9 overused={n} overuse={n} archfail=NA\n" for n in counts)


@pytest.mark.parametrize(
    ("counts", "stalled"),
    [
        ([], False),
        (CONVERGING, False),
        (STALLING[:-1], False),
        (STALLING, True),
        ([3] * 1001, True),
    ],
)
def test_a_stall_is_told_from_a_slow_end(counts, stalled):
    assert fpga.has_stalled(log_of(counts)) is stalled


@pytest.mark.parametrize(("steps", "stalled"), [(539, False), (5843, True)])
def test_a_placer_that_never_settles_is_stopped(steps, stalled):
    log = "".join(f"Info: iter={n} steplen=1.7 a=2.5 penalty=[5.4]\n" for n in range(steps))
    assert fpga.has_stalled(log) is stalled


@pytest.fixture
def router(tmp_path, monkeypatch):
    """In nextpnr's place, a program that stalls for ever unless it may place for least wire."""
    report = {
        "fmax": {"clk": {"achieved": 40}},
        "critical_paths": [
            {"from": 0, "to": 0, "path": [{"type": "logic", "to": {"cell": "a", "port": "Q"}}]}
        ],
    }
    (tmp_path / "router.py").write_text(
        "import json, os, pathlib, time\n"
        "def run(arguments):\n"
        "    if '--no-tmdriv' in arguments and os.environ['ROUTES'] == 'True':\n"
        f"        pathlib.Path('result.json').write_text(json.dumps({report!r}))\n"
        "    elif '-V' not in arguments:\n"
        f"        pathlib.Path('tool.log').write_text({log_of(STALLING)!r})\n"
        "        time.sleep(600)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("DIASTOLE_CACHE", str(tmp_path))
    monkeypatch.setattr(tools, "_WATCH_SECONDS", 0.05)
    monkeypatch.setattr(tools.Tool, "version", lambda _: "1")
    monkeypatch.setattr(fpga, "NEXTPNR_ECP5", tools.Tool("router", "run"))
    monkeypatch.setattr(fpga, "_flatten", lambda _: {})


@pytest.mark.usefixtures("router")
@pytest.mark.parametrize(("routes", "delay_ns"), [(True, 25), (False, None)])
def test_after_a_stall_the_design_is_placed_for_least_wire(monkeypatch, routes, delay_ns):
    monkeypatch.setenv("ROUTES", str(routes))
    said, fitted = [], fpga.Fitted({}, {"top": device("ecp5-25f").capacity})
    path = fpga.place_and_route(fitted, device("ecp5-85f"), said.append)
    assert (path and path.delay_ns) == delay_ns
    assert ["least wire" in line for line in said] == [False, True]
