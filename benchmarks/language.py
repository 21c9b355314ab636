"""The figures of docs/language.md for SmolLM2-135M-Instruct, which this downloads.

timing          cycles, bytes stored, and the CPU time and memory to score one more design
quality TYPE    the integer program with int8 or int4 weights against float, and its text
reference       the float model against `transformers`, which must be installed
roofline        tokens a second against the memory's bandwidth, as docs/language-roofline.png
"""

import importlib
import resource
import sys
import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

import diastole
from diastole.api import completion
from diastole.compiler.importers.language.accuracy import compare
from diastole.compiler.importers.language.files import ModelFiles
from diastole.compiler.importers.language.float_model import FloatModel, Tokens
from diastole.compiler.importers.language.importer import Decoding, architecture_of

MODEL = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
CONTEXT = 256
INT8 = diastole.Hardware(runtime_addresses=True, accumulator_kib=32)
DESIGNS = {
    "int8": INT8,
    "int4": INT8.replace(int4_weights=True, second_shadow=True, queue_depth=16),
}
BANDWIDTHS = (2, 4, 8, 16, 32, 64)
"""In bytes a cycle."""


def decoding(**settings: object) -> Decoding:
    workload = diastole.load_workload(MODEL, context=CONTEXT, **settings)  # type: ignore[arg-type]
    assert isinstance(workload, Decoding)
    return workload


def float_model(name: str) -> tuple[FloatModel, Tokens]:
    """With a window of everyday English, which is unlike the text that `quality` calibrates on."""
    files = ModelFiles(name)
    tokens = files.encode(completion.OWN_TEXT.read_text())[:CONTEXT]
    return FloatModel(architecture_of(files), files), np.array([tokens], np.int32)


def timing() -> None:
    print(f"ref16 has {diastole.simulate('matmul').area.total_mm2:.2f} mm²")
    for weights, hardware in DESIGNS.items():
        workload = decoding(weights=weights)
        run = diastole.simulate(workload, hardware)
        stored = sum(moved["bytes_written"] for moved in run.traffic.values())
        print(
            f"{weights}: {run.cycles:,} cycles, {run.area.total_mm2:.2f} mm², {stored:,} B stored"
        )
        for change in ({"scratchpad_kib": 128}, {"accumulator_kib": 64}, {"rows": 32}):
            start = time.process_time()
            diastole.compile(workload, hardware.replace(**change))
            print(f"  one more design, {change}: {time.process_time() - start:.1f} s")
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MiB")
    prefill = decoding(activations="int8").model.prefill(128)
    print(diastole.compile(prefill, diastole.Hardware(runtime_addresses=True)))


def quality(weights: str) -> None:
    manual = " ".join(topics[name] for name in ("objects", "execmodel", "exceptions"))
    with tempfile.TemporaryDirectory() as folder:
        text = Path(folder, "manual.txt")
        text.write_text(" ".join(manual.split()[:1800]))
        workload = decoding(weights=weights, calibrate=text)
    print("More of the manual:", workload.model.accuracy)
    reference, window = float_model(MODEL)
    found = compare(window, workload.model.logits(window), reference.logits(window))
    print("Everyday English:", found, flush=True)

    files, session = ModelFiles(MODEL), diastole.simulate(workload, DESIGNS[weights]).session()
    tokens = files.encode("The capital of France is")
    for step in range(len(tokens) + 3):
        start = time.process_time()
        outputs = session.run({"tokens": np.array(tokens[step : step + 1], np.int32)})
        tokens += outputs["token"].tolist() if step == len(tokens) - 1 else []
    print(f"{files.decode(tokens)!r}, {time.process_time() - start:.2f} s a token")


def reference() -> None:
    import torch

    transformers = importlib.import_module("transformers")

    for name in (MODEL, "hf:distilbert/distilgpt2"):
        ours, window = float_model(name)
        theirs = transformers.AutoModelForCausalLM.from_pretrained(name[3:], dtype=torch.float32)
        with torch.no_grad():
            logits = theirs(torch.from_numpy(window).long()).logits.numpy()
        difference = ours.logits(window) - (logits - logits.mean(-1, keepdims=True))
        print(f"{name}: centred logits differ by at most {np.abs(difference).max():.1e}")


def roofline() -> None:
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(figsize=(6.4, 3.8), layout="constrained")
    for weights in DESIGNS:
        workload, wide = decoding(weights=weights), DESIGNS["int4"].replace(bus_bytes=64)
        runs = [
            diastole.simulate(workload, wide.replace(memory_bytes_per_cycle=bandwidth))
            for bandwidth in BANDWIDTHS
        ]
        print(weights, [run.cycles for run in runs], flush=True)
        (line,) = axes.plot(
            BANDWIDTHS, np.array([run.tokens_per_second for run in runs]), "o-", label=weights
        )
        read = sum(moved["bytes_read"] for moved in runs[0].traffic.values())
        limits = [runs[0].clock_mhz * 1e6 * bandwidth / read for bandwidth in BANDWIDTHS]
        axes.plot(
            BANDWIDTHS, limits, ":", color=line.get_color(), label=f"{weights}, memory's limit"
        )
    axes.set(xscale="log", yscale="log", xlabel="DRAM bandwidth, bytes a cycle")
    axes.set_ylabel(f"tokens a second at {runs[0].clock_mhz:g} MHz")
    for axis, ticks in ((axes.xaxis, BANDWIDTHS), (axes.yaxis, (5, 10, 20, 50, 100, 200))):
        axis.set_ticks(ticks, [str(tick) for tick in ticks])
    axes.minorticks_off()
    axes.legend(title="weights")
    figure.savefig(Path(__file__).parents[1] / "docs/language-roofline.png", dpi=110)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["timing"]:
            timing()
        case ["quality", "int8" | "int4" as chosen]:
            quality(chosen)
        case ["reference"]:
            reference()
        case ["roofline"]:
            roofline()
        case _:
            sys.exit(__doc__)
