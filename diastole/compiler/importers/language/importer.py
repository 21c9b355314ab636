"""A language model as a workload: one step of decoding, with its prefill at hand."""

import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from diastole.compiler.dsl.workload import Workload
from diastole.compiler.importers.floating.precision import Precision
from diastole.compiler.importers.language.accuracy import Accuracy, compare
from diastole.compiler.importers.language.architecture import Architecture, read_architecture
from diastole.compiler.importers.language.constants import Constants
from diastole.compiler.importers.language.files import CONFIG, ModelFiles, Reals
from diastole.compiler.importers.language.float_model import FloatModel, Tokens
from diastole.compiler.importers.language.operators import Operators
from diastole.compiler.importers.language.program import Step
from diastole.compiler.importers.language.quantizer import quantize
from diastole.dsa.errors import UserError
from diastole.dsa.files import read_text

DEFAULT_CONTEXT = 256
MOST_CONTEXT = 32768
"""The total of a softmax's int16 powers must fit in int32."""
_WINDOW = 256
_FEWEST_TOKENS = 16
_MOST_CALIBRATION_TOKENS = 4096
_MOST_HELD_OUT_TOKENS = 256


@dataclass(frozen=True)
class LanguageModel:
    """A model at one precision. All its workloads read the same constants."""

    name: str
    context: int
    operators: Operators
    logit_step: float | None = None
    """None if the weights are placeholders."""
    accuracy: Accuracy | None = None

    def prefill(self, tokens: int, *, every_token: bool = False) -> Workload:
        """Fills the cache with a prompt, and gives the token after its last one, or after each."""
        if not 1 <= tokens <= self.context:
            raise UserError(f"A prompt has 1 to {self.context} tokens here, not {tokens}.")
        return Prefill(self, tokens, every_token)

    @cached_property
    def decoding(self) -> "Decoding":
        return Decoding(self)

    def logits(self, windows: Tokens) -> Reals:
        """What the integer program predicts after each token of each window, as real numbers."""
        workload = self.prefill(windows.shape[1], every_token=True)
        integers = np.stack([workload.evaluate({"tokens": each})["logits"] for each in windows])
        return np.asarray(integers * np.float32(self.logit_step or 0))

    def step(
        self, prompt: int | None, *, every_token: bool = False
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The outputs of a `Step`, and the other arguments of its workload."""
        step, precision = Step(self.operators, self.context, prompt), self.operators.precision
        note = (
            f"It is timed as {precision} from {CONFIG} alone. For values and their error, pass "
            "--calibrate TEXT_FILE."
        )
        if self.accuracy:
            note = f"It is quantized to {precision}. {self.accuracy}"
        return step.outputs(every_token=every_token), {
            "name": f"{self.name}-prefill" if prompt else self.name,
            "updates": step.updates,
            "notes": [note],
            "meaningful": self.logit_step is not None,
            "error": self.accuracy and self.accuracy.error,
            "scales": {"logits": (self.logit_step, 0)} if self.logit_step else {},
            "sample": _RandomTokens(self.operators.sizes.vocabulary, prompt or 1),
        }


@dataclass(frozen=True)
class _RandomTokens:
    vocabulary: int
    count: int

    def __call__(self, generator: np.random.Generator) -> dict[str, Any]:
        return {"tokens": generator.integers(self.vocabulary, size=self.count)}


class Prefill(Workload):
    """A whole prompt. Decoding goes on from it, in the same constants and the same workspace."""

    shares_state = True

    def __init__(self, model: LanguageModel, tokens: int, every_token: bool) -> None:
        outputs, settings = model.step(tokens, every_token=every_token)
        super().__init__(outputs, **settings)
        self.beside = model.decoding


class Decoding(Workload):
    """One step: a token joins the cache, and the next one comes out."""

    shares_state = True

    def __init__(self, model: LanguageModel) -> None:
        outputs, settings = model.step(None)
        super().__init__(outputs, **settings)
        self.model = model

    @cached_property
    def prefill(self) -> Workload:
        """Of the prompt that results quote, which fills half of the context."""
        return self.model.prefill(self.model.context // 2)


def import_language_model(
    source: str | os.PathLike[str],
    *,
    context: int | None = None,
    calibrate: Any = None,
    weights: str = "int8",
    activations: str = "int16",
) -> Decoding:
    """`calibrate` is a text file. Without it, nothing but config.json is read."""
    files, precision = ModelFiles(source), Precision(weights, activations)
    sizes = architecture_of(files)
    context = checked_context(sizes, context)
    if calibrate is None:
        operators = Operators(sizes, precision, Constants(None))
        return LanguageModel(files.name, context, operators).decoding
    if not isinstance(calibrate, Path) or calibrate.suffix.lower() in (".npy", ".npz"):
        raise UserError("A language model is calibrated on a text file. Give its path.")
    samples, held_out = text_windows(files, sizes, calibrate, context)
    reference = FloatModel(sizes, files)
    quantized = quantize(reference, samples, precision, context)
    operators = Operators(sizes, precision, Constants(quantized.integers))
    model = LanguageModel(files.name, context, operators, quantized.logit_step)
    accuracy = compare(held_out, model.logits(held_out), reference.logits(held_out))
    return replace(model, accuracy=accuracy).decoding


def architecture_of(files: ModelFiles) -> Architecture:
    config = files.config
    try:
        return read_architecture(config)
    except UserError as error:
        raise UserError(f"{files.source}: {error}") from error


def checked_context(sizes: Architecture, context: int | None) -> int:
    most = min(sizes.positions, MOST_CONTEXT)
    if context is None:
        return min(DEFAULT_CONTEXT, most)
    if type(context) is not int or not 2 <= context <= most:
        raise UserError(f"This model's context is from 2 to {most:,} tokens, not {context!r}.")
    return context


def checked_tokens(files: ModelFiles, sizes: Architecture, text: str) -> list[int]:
    tokens = files.encode(text)
    if max(tokens, default=0) >= sizes.vocabulary:
        raise UserError(
            f"{files.source}: its tokenizer gives token {max(tokens)}, but the model has only "
            f"{sizes.vocabulary}. Use the model's own tokenizer.json."
        )
    return tokens


def text_windows(
    files: ModelFiles, sizes: Architecture, path: Path, context: int
) -> tuple[Tokens, Tokens]:
    """Windows of a text to calibrate on, and others from what follows them, to measure on."""
    most = _MOST_CALIBRATION_TOKENS + _MOST_HELD_OUT_TOKENS
    opening = files.encode("")[:1]
    tokens = checked_tokens(files, sizes, read_text(path)[: 32 * most])[len(opening) :][:most]
    if len(tokens) < _FEWEST_TOKENS:
        raise UserError(
            f"{path}: {len(tokens)} tokens are too few to calibrate on. Give at least "
            f"{_FEWEST_TOKENS}, and better a few thousand."
        )

    def windows(part: list[int]) -> Tokens:
        """Each opens as any text does. The last one overlaps the one before, to be as long."""
        length = min(min(context, _WINDOW) - len(opening), len(part))
        starts = [min(start, len(part) - length) for start in range(0, len(part), length)]
        return np.array([opening + part[start : start + length] for start in starts], np.int32)

    held_out = min(len(tokens) // 4, _MOST_HELD_OUT_TOKENS - len(opening))
    return windows(tokens[:-held_out]), windows(tokens[-held_out:])
