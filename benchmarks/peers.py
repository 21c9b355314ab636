"""The peers' published work, as workloads of ours with their cycle counts."""

import tempfile
from pathlib import Path
from typing import NamedTuple

from diastole.compiler.dsl.workload import Workload
from diastole.compiler.importers.load import load_workload

_ROOT = Path(__file__).resolve().parents[1]
SHARED = _ROOT.parent / "shared" if (_ROOT.parent / "shared/models").is_dir() else _ROOT / "data"
"""The public data: beside the checkout, or where `make data` puts it."""
VELA_CYCLES = {"ic": 107_151, "kws": 56_222, "vww": 146_940, "ad": 40_929, "sww": 18_896}
"""Estimates of Arm's Vela 5.2.0 for an Ethos-U55-256 with all its data in SRAM."""
VELA_U85_CYCLES = {"ic": 85_092, "kws": 40_347, "vww": 117_653, "ad": 22_200, "sww": 16_899}
"""The same for an Ethos-U85-256, whose SRAM gives 32 bytes a cycle."""
VELA_FLASH_CYCLES = {"ic": 141_933, "kws": 58_340, "vww": 161_459, "ad": 201_184, "sww": 56_979}
VELA_U85_FLASH_CYCLES = {"ic": 126_006, "kws": 48_309, "vww": 140_037, "ad": 201_376, "sww": 57_270}
"""Both with their weights in a flash of one byte a cycle."""
_HEADER = "Layer,IFMAP Height,IFMAP Width,Filter Height,Filter Width,Channels,Filters,Stride"


class Layer(NamedTuple):
    network: str
    channels: int
    filters: int
    outputs: tuple[int, int]
    kernel: tuple[int, int]
    stride: int
    gemmini_cycles: int


GEMMINI_LAYERS = (
    Layer("bert", 768, 768, (128, 1), (1, 1), 1, 304_571),
    Layer("bert", 64, 128, (128, 1), (1, 1), 1, 6_597),
    Layer("bert", 128, 64, (128, 1), (1, 1), 1, 7_164),
    Layer("bert", 768, 3072, (128, 1), (1, 1), 1, 1_190_378),
    Layer("bert", 3072, 768, (128, 1), (1, 1), 1, 1_192_768),
    Layer("resnet50", 3, 64, (112, 112), (7, 7), 2, 2_464_902),
    Layer("resnet50", 64, 64, (56, 56), (1, 1), 1, 59_441),
    Layer("resnet50", 64, 64, (56, 56), (3, 3), 1, 468_046),
    Layer("resnet50", 64, 256, (56, 56), (1, 1), 1, 293_935),
    Layer("resnet50", 256, 64, (56, 56), (1, 1), 1, 234_061),
    Layer("resnet50", 256, 128, (56, 56), (1, 1), 1, 466_164),
    Layer("resnet50", 128, 128, (28, 28), (3, 3), 2, 488_688),
    Layer("resnet50", 128, 512, (28, 28), (1, 1), 1, 256_113),
    Layer("resnet50", 256, 512, (28, 28), (1, 1), 2, 805_271),
    Layer("resnet50", 512, 128, (28, 28), (1, 1), 1, 216_501),
    Layer("resnet50", 128, 128, (28, 28), (3, 3), 1, 476_248),
    Layer("resnet50", 512, 256, (28, 28), (1, 1), 1, 774_178),
    Layer("resnet50", 256, 256, (14, 14), (3, 3), 2, 481_518),
    Layer("resnet50", 256, 1024, (14, 14), (1, 1), 1, 264_274),
    Layer("resnet50", 512, 1024, (14, 14), (1, 1), 2, 599_525),
    Layer("resnet50", 1024, 256, (14, 14), (1, 1), 1, 226_483),
    Layer("resnet50", 256, 256, (14, 14), (3, 3), 1, 474_694),
    Layer("resnet50", 1024, 512, (14, 14), (1, 1), 1, 507_112),
    Layer("resnet50", 512, 512, (7, 7), (3, 3), 2, 678_537),
    Layer("resnet50", 512, 2048, (7, 7), (1, 1), 1, 331_423),
    Layer("resnet50", 1024, 2048, (7, 7), (1, 1), 2, 864_214),
    Layer("resnet50", 2048, 512, (7, 7), (1, 1), 1, 309_193),
    Layer("resnet50", 512, 512, (7, 7), (3, 3), 1, 607_056),
    Layer("resnet50", 2048, 1000, (1, 1), (1, 1), 1, 300_642),
)
"""The least cycles of a 16x16 Gemmini on FireSim, over all memory sizes and mappings measured.

From data/firesim_test_data/dataset.csv of github.com/ucb-bar/dosa at a7a3239 (Charles Hong).
"""


class Contest(NamedTuple):
    name: str
    workload: Workload
    peer_cycles: int


def vela_models(shared: Path) -> list[Contest]:
    folder = shared / "models" / "mlperf-tiny"
    return [
        Contest(name, load_workload(folder / f"{name}_int8.tflite"), cycles)
        for name, cycles in VELA_CYCLES.items()
    ]


def gemmini_layers(shared: Path | None = None) -> list[Contest]:
    """Each layer alone, int8 in and out, against the best mapping measured for Gemmini."""
    return [_gemmini_layer(layer) for layer in GEMMINI_LAYERS]


def _gemmini_layer(layer: Layer) -> Contest:
    network, channels, filters, outputs, kernel, stride, cycles = layer
    inputs = [(out - 1) * stride + taps for out, taps in zip(outputs, kernel, strict=True)]
    sizes = ",".join(map(str, (*inputs, *kernel, channels, filters, stride)))
    name = "{} {}x{}/{}, {} to {}, {}x{}".format(
        network, *kernel, stride, channels, filters, *outputs
    )
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder, "layer.csv")
        table.write_text(f"{_HEADER}\nlayer,{sizes}\n")
        return Contest(name, load_workload(table), cycles)
