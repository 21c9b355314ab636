"""The command that generates text."""

from argparse import Namespace
from collections.abc import Iterator

from rich.console import RenderableType

import diastole
from diastole.cli import shared, values
from diastole.cli.terminal import Output, Status, facts, printable


def complete(arguments: Namespace, status: Status) -> Output:
    hardware = values.hardware(arguments, status)
    status.show(f"Quantizing and compiling {arguments.model}")
    from diastole.api.completion import Generation

    switches = ("dataflow", "resident_weights", "prune", "depth_first")
    generation = Generation(
        arguments.model,
        arguments.prompt,
        hardware,
        tokens=arguments.tokens,
        calibrate=arguments.calibrate,
        context=arguments.context,
        engine=arguments.engine,
        effort=arguments.effort or 0,
        options=diastole.Options(**values.chosen(arguments, switches)),
        technology=arguments.tech,
        device=arguments.device,
        clock_mhz=arguments.clock_mhz,
        **values.chosen(arguments, ("weights", "activations")),
    )
    shared.log_notes(status, generation.simulation.notes, [])
    if arguments.json:
        status.show("Generating")
        return Output(generation.run(log=status.log).to_json(), [])

    def show(text: str) -> None:
        print(printable(text), end="", flush=True)

    def parts() -> Iterator[RenderableType]:
        """They are printed once the status has gone, so the text can come piece by piece."""
        show(arguments.prompt)
        completion = generation.run(show, status.log)
        show("\n\n")
        step = completion.simulation
        origin = "by the timing model" if step.rtl_cycles is None else "on RTL, with equal values"
        speed = f"{step.tokens_per_second:.4g} tokens a second at {step.clock_mhz:g} MHz"
        yield facts([("cycles", f"{step.cycles:,} a token, {origin}"), ("speed", speed)])

    return Output({}, parts())
