"""The timing model against the simulated SoC, with the system file that the probe wrote there.

python benchmarks/soc_cycles.py MODEL.tflite... [--hw MACHINE] [--memory ram sdram ddr3]

Each model takes three runs that carry its state, and every output must be LiteRT's.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import diastole
from diastole.api import quiet
from diastole.sim.handoff.export import Job
from diastole.sim.soc.simulator import running

MACHINE = Path(__file__).with_name("soc_machine.toml")
RUNS = 3


def probed_system(model: str, hardware: str, memory: str) -> str:
    program = diastole.compile(model, hardware, system=f"soc-{memory}").program
    with running({"any": Job(program, ())}, memory, quiet) as soc:
        return soc.probe()


def checked_run(model: str, hardware: str, system: Path) -> diastole.Simulation:
    litert = Interpreter(model, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    litert.allocate_tensors()
    (given,), (result,) = litert.get_input_details(), litert.get_output_details()
    # Weak noise, because strong noise saturates a softmax and so would hide small errors.
    inputs = np.random.default_rng(0).integers(-12, 13, (RUNS, *given["shape"]), np.int8)
    run = diastole.simulate(model, hardware, inputs=inputs, runs=RUNS, system=system, engine="soc")
    (outputs,) = run.outputs.values()
    for sample, output in zip(inputs, outputs, strict=True):
        litert.set_tensor(given["index"], sample)
        litert.invoke()
        np.testing.assert_array_equal(output, litert.get_tensor(result["index"]))
    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--hw", default=str(MACHINE))
    parser.add_argument("--memory", nargs="+", default=["ram", "sdram", "ddr3"])
    arguments = parser.parse_args()
    print("| Memory | Model | On the SoC | The timing model | Difference |\n|---|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for memory in arguments.memory:
            system = Path(folder, f"{memory}.toml")
            system.write_text(probed_system(arguments.models[0], arguments.hw, memory))
            for model in arguments.models:
                run = checked_run(model, arguments.hw, system)
                cycles = f"{run.cycles:,} | {run.model_cycles:,}"
                error = run.model_cycles / run.cycles - 1
                print(f"| `{memory}` | `{run.name}` | {cycles} | {error:+.2%} |", flush=True)


if __name__ == "__main__":
    main()
