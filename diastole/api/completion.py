"""Generating text on the simulated accelerator."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np

from diastole.api import File, Log, quiet
from diastole.api.compiling import compile
from diastole.api.machines import Machine
from diastole.api.simulation import Simulation, simulate
from diastole.compiler.importers.language import importer
from diastole.compiler.importers.language.files import ModelFiles, is_language_model
from diastole.compiler.options import Options
from diastole.dsa.errors import MismatchError, UserError, suggestion
from diastole.dsa.program import Program
from diastole.loop.study import ENGINES, check_whole
from diastole.sim import iss

DEFAULT_TOKENS = 32
OWN_TEXT = Path(importer.__file__).with_name("calibration.txt")


@dataclass(frozen=True)
class Completion:
    """What a model wrote after a prompt."""

    text: str
    prompt_ids: list[int]
    token_ids: list[int]
    simulation: Simulation
    """Of one step of decoding."""

    def to_json(self) -> dict[str, Any]:
        """The object that `diastole complete --json` prints."""
        step = self.simulation
        return {
            "text": self.text,
            "prompt_ids": self.prompt_ids,
            "token_ids": self.token_ids,
            "workload": step.name,
            "hardware": step.hardware.knobs(),
            "engine": "model" if step.rtl_cycles is None else "rtl",
            "cycles": step.cycles,
            "model_cycles": step.model_cycles,
            "rtl_cycles": step.rtl_cycles,
            "clock_mhz": step.clock_mhz,
            "tokens_per_second": step.tokens_per_second,
            "error": step.error,
            "notes": list(step.notes),
        }


class Generation:
    """A prompt and a compiled model, ready to write. The arguments are those of `complete`."""

    def __init__(
        self,
        model: File,
        prompt: str,
        hardware: Machine = None,
        *,
        tokens: int = DEFAULT_TOKENS,
        calibrate: File | None = None,
        context: int | None = None,
        engine: str | None = None,
        effort: int = 0,
        options: Options | None = None,
        system: File | None = None,
        technology: File | None = None,
        device: str | None = None,
        clock_mhz: float | None = None,
        **precision: Any,
    ) -> None:
        if not is_language_model(model):
            raise UserError(
                f"{model} is no language model. Give hf:ORG/NAME, or a folder with config.json."
            )
        if engine not in (None, *ENGINES):
            raise UserError(f"There is no engine {engine!r}. {suggestion(str(engine), ENGINES)}")
        check_whole("tokens", tokens, 1)
        self._files, self._count, self._on_rtl = ModelFiles(model), tokens, engine == "rtl"
        sizes = importer.architecture_of(self._files)
        self._prompt = importer.checked_tokens(self._files, sizes, prompt)
        if not self._prompt:
            raise UserError("The prompt has no tokens. Give some text to go on from.")
        steps = len(self._prompt) + tokens - 1
        room = importer.checked_context(sizes, context)
        if context is None:
            room = max(room, min(steps, sizes.positions, importer.MOST_CONTEXT))
        if steps > room:
            raise UserError(
                f"The prompt's {len(self._prompt):,} tokens and {tokens:,} more do not fit a "
                f"context of {room:,}. Ask for fewer --tokens, or for a larger --context."
            )
        self._costs: dict[str, Any] = {
            "technology": technology,
            "device": device,
            "clock_mhz": clock_mhz,
        }
        importing = {"context": room, "calibrate": calibrate or OWN_TEXT, **precision}
        self._compiler = {"effort": effort, "options": options, **self._costs}
        self._compiled = compile(model, hardware, system=system, **self._compiler, **importing)
        self.simulation = simulate(self._compiled, **self._costs)

    def run(self, on_text: Callable[[str], None] | None = None, log: Log = quiet) -> Completion:
        """Write the text, giving each new piece of it to `on_text`."""
        steps: list[dict[str, Any]] = []
        written: list[int] = []
        shown = ""
        for token in self._tokens(steps):
            written.append(token)
            # A character may take several tokens, and is a replacement mark until it is whole.
            text = self._text(written)
            is_last = len(written) == self._count or token in self._files.end_tokens
            whole = text if is_last else text.rstrip("\N{REPLACEMENT CHARACTER}")
            if on_text and whole[len(shown) :]:
                on_text(whole[len(shown) :])
            shown = whole
            if is_last:
                break
        fed = self._prompt + written[:-1]
        simulation = self._on_verilator(fed, steps, log) if self._on_rtl else self.simulation
        return Completion(self._text(written), self._prompt, written, simulation)

    def _tokens(self, steps: list[dict[str, Any]]) -> Iterator[int]:
        """The tokens after the prompt, without end. Every step's outputs join `steps`."""
        decoding, fed = self._compiled.program, self._prompt
        # A prefill would overwrite weights that stay on chip.
        if len(fed) > 1 and not self._compiled.keeps_on_chip:
            session = iss.Session(self._prefill())
            steps.append(session.run({"tokens": np.array(fed, np.int32)}))
        else:
            session = iss.Session(decoding)
            steps += [session.run({"tokens": np.array([token], np.int32)}) for token in fed]
        while True:
            yield int(steps[-1]["token"][0])
            steps.append(session.run({"tokens": steps[-1]["token"]}, decoding))

    def _prefill(self) -> Program:
        """The program for the prompt, which leaves its cache where decoding finds it."""
        model = cast("importer.Decoding", self._compiled.workload).model
        prefill = model.prefill(len(self._prompt))
        return compile(prefill, self._compiled.hardware, **self._compiler).program

    def _text(self, written: list[int]) -> str:
        """Decoded with the prompt, since some tokenizers drop the space that starts a text."""
        decode = self._files.decode
        return decode(self._prompt + written)[len(decode(self._prompt)) :]

    def _on_verilator(self, fed: list[int], steps: list[dict[str, Any]], log: Log) -> Simulation:
        """The prompt goes in a token at a time here, so this checks the prefill too."""
        inputs = {"tokens": np.array(fed, np.int32)[:, None]}
        run = simulate(
            self._compiled, inputs=inputs, runs=len(fed), engine="rtl", log=log, **self._costs
        )
        for name, values in run.outputs.items():
            if not np.array_equal(values[-len(steps) :], [step[name] for step in steps]):
                raise MismatchError(
                    f"{run.name}: the RTL and the instruction-level simulator differ in {name!r}."
                )
        return run


def complete(
    model: File,
    prompt: str,
    hardware: Machine = None,
    *,
    tokens: int = DEFAULT_TOKENS,
    on_text: Callable[[str], None] | None = None,
    log: Log = quiet,
    **settings: Any,
) -> Completion:
    """Go on from `prompt` with the top token, `tokens` times or until the model ends its text.

    `settings` are `calibrate`, `context`, `weights` and `activations` as in `load_workload`, and
    `engine`, `effort`, `options`, `system`, `technology`, `device` and `clock_mhz` as in
    `simulate`.
    """
    return Generation(model, prompt, hardware, tokens=tokens, **settings).run(on_text, log)
