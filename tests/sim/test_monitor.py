import subprocess
from pathlib import Path

from diastole.sim.verilator import build, toolchain


def test_the_monitor_catches_each_broken_axi_rule(tmp_path):
    source, executable = Path(__file__).with_name("monitor_cases.cpp"), tmp_path / "cases"
    compiler = toolchain.require(print).compiler
    subprocess.run([*compiler, f"-I{build.TESTBENCH}", source, "-o", executable], check=True)
    lines = subprocess.check_output([executable], text=True).splitlines()
    assert [line.partition(" (near")[0] for line in lines] == [
        "legal: ",
        "dropped ar: AR changed before ARREADY",
        "moved aw: AW changed before AWREADY",
        "changed w: W changed before WREADY",
        "crossing: a burst crosses a 4 KiB boundary",
        "long: a burst has more beats than max_burst_beats",
        "cached: AxCACHE or AxPROT is not as set",
        "wrapping: a burst is not INCR of whole aligned beats",
        "early last: WLAST disagrees with AWLEN",
        "early irq: the interrupt came with a burst under way",
    ]
