"""CPU time to compile and time a design point: against ZigZag and SCALE-Sim, and as things grow.

    python benchmarks/compile_speed.py [space] [growth] [zigzag] [scalesim] --python PEER_PYTHON

The peers run under an interpreter of their own, which has
`pip install zigzag-dse==3.9.1 six scalesim==3.0.0 "numpy<2.4"`. No one's imports are counted.
"""

import argparse
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import peers
from scale_sim import scale_sim_cycles

from diastole.compiler.dsl.workload import Workload
from diastole.compiler.importers.load import load_workload
from diastole.compiler.pipeline import compile_workload
from diastole.compiler.workloads.builder import Builder
from diastole.compiler.workloads.catalog import build
from diastole.dsa.hardware import Hardware
from diastole.dsa.knobs import KNOBS
from diastole.loop.design import Design
from diastole.loop.space import DEFAULT_VARY, Space

REF16 = Hardware()
SPACE = Space(Design(REF16), {k: v for k, v in DEFAULT_VARY.items() if k in KNOBS})
LEAST = SPACE.design((0,) * len(SPACE.shape)).hardware
SAMPLED_POINTS = 24
ZIGZAG = """
import pathlib, zigzag.api
inputs = pathlib.Path(zigzag.api.__file__).parent / "inputs"
files = "workload/resnet18.onnx", "hardware/tpu_like.yaml", "mapping/tpu_like.yaml"
zigzag.api.get_hardware_performance_zigzag(*(str(inputs / name) for name in files))
"""


def seconds(workload: Workload, hardware: Hardware) -> float:
    start = time.process_time()
    compile_workload(workload, hardware)
    return time.process_time() - start


def cold_seconds(make: Callable[[], Workload], hardware: Hardware = REF16) -> float:
    """The median of three, each on a workload that the compiler has not seen."""
    return statistics.median(seconds(make(), hardware) for _ in range(3))


def peer_seconds(python: str, module: str, run: Callable[[], object]) -> float:
    def spent(call: Callable[[], object]) -> float:
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        call()
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    return spent(run) - spent(
        lambda: subprocess.run([python, "-c", f"import {module}"], check=True)
    )


def compare(name: str, ours: Callable[[], Workload], theirs: Callable[[], float]) -> None:
    before, peer, after = cold_seconds(ours), theirs(), cold_seconds(ours)
    own = (before + after) / 2
    print(f"{name}: {peer:.1f} s against our {own:.3f} s, {peer / own:.0f} times as long")


def zigzag(arguments: argparse.Namespace) -> None:
    def run() -> None:
        with tempfile.TemporaryDirectory() as folder:
            command = [arguments.python, "-c", ZIGZAG]
            subprocess.run(command, cwd=folder, check=True, capture_output=True)

    compare(
        "ZigZag, ResNet-18",
        lambda: build("resnet18"),
        lambda: peer_seconds(arguments.python, "zigzag.api", run),
    )


def scalesim(arguments: argparse.Namespace) -> None:
    header, _, row, *_ = next(arguments.shared.rglob("Resnet18.csv")).read_text().splitlines()
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder, "layer.csv")
        table.write_text(f"{header}\n{row}\n")
        compare(
            f"SCALE-Sim, {row}",
            lambda: load_workload(table),
            lambda: peer_seconds(
                arguments.python,
                "scalesim.scale_sim",
                lambda: scale_sim_cycles(arguments.python, table, REF16),
            ),
        )


def _sampled_points() -> list[Hardware]:
    """The default space's two corners and a seeded sample of the rest."""
    points = [LEAST, SPACE.design(tuple(extent - 1 for extent in SPACE.shape)).hardware]
    pick = random.Random(0)
    while len(points) < SAMPLED_POINTS:
        if design := SPACE.legal_design(tuple(map(pick.randrange, SPACE.shape))):
            points.append(design.hardware)
    return points


def space(arguments: argparse.Namespace) -> None:
    """One workload over many points, as a search compiles it."""
    resnet, models = build("resnet18"), peers.vela_models(arguments.shared)
    reference = cold_seconds(lambda: build("resnet18"))
    workloads = {"resnet18": resnet, **{model.name: model.workload for model in models}}
    rows = [[seconds(w, point) for w in workloads.values()] for point in _sampled_points()]
    times = dict(zip(workloads, zip(*rows, strict=True), strict=True))
    print(
        f"resnet18: {reference:.2f} s on ref16, at most {max(times['resnet18']) / reference:.2f}x"
    )
    for name, own in times.items():
        share = sum(own) / sum(times["resnet18"])
        print(f"{name}: {statistics.mean(own):.3f} s a point, {share:.3f} of resnet18's time")


def _deep(layers: int) -> Workload:
    """No two layers are alike, so each is scheduled."""
    net, pick = Builder(), random.Random(0)
    x = net.image(28, 28, 16)
    for number in range(layers):
        x = net.conv(f"conv{number}", x, pick.randrange(16, 96), pick.choice((1, 3)))
    return net.finish(x)


def _image(height: int, width: int) -> Workload:
    net = Builder()
    return net.finish(net.conv("conv", net.image(height, width, 16), 32, 3))


def growth(_: argparse.Namespace) -> None:
    for name, hardware in (("ref16", REF16), ("the least machine", LEAST)):
        few, many = (
            cold_seconds(lambda: _image(342, 607), hardware),
            seconds(_image(1080, 1920), hardware),
        )
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"Ten times the pixels (1080p) on {name}: {many / few:.1f}x, peak {peak:.0f} MiB")
    few, many = cold_seconds(lambda: _deep(30)), seconds(_deep(300), REF16)
    print(f"Ten times the layers (300): {many / few:.1f}x")


def main() -> None:
    parts = {part.__name__: part for part in (growth, space, zigzag, scalesim)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--python", default=sys.executable, help="the peers' interpreter")
    parser.add_argument("--shared", type=Path, default=peers.SHARED)
    arguments = parser.parse_args()
    for name in arguments.parts:
        parts[name](arguments)


if __name__ == "__main__":
    main()
