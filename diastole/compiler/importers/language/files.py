"""A model's files, in a folder or on the Hugging Face hub. Each is fetched when it is needed."""

import importlib
import json
import os
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import numpy.typing as npt

from diastole.dsa.errors import UserError, install_command
from diastole.dsa.files import read_text

HUB_PREFIX = "hf:"
CONFIG = "config.json"
_WEIGHTS = "model.safetensors"
_FLOAT_TYPES = ("F64", "F32", "F16", "BF16")
_WHOLE_TEXTS = {"truncation": None, "padding": None}

Reals = npt.NDArray[np.floating[Any]]


def is_language_model(source: object) -> bool:
    if isinstance(source, str) and source.startswith(HUB_PREFIX):
        return True
    return isinstance(source, str | os.PathLike) and os.path.isfile(Path(source, CONFIG))


class ModelFiles:
    def __init__(self, source: str | os.PathLike[str]) -> None:
        self.source = os.fspath(source)
        self._on_hub = self.source.startswith(HUB_PREFIX)
        self.name = Path(os.path.abspath(self.source.removeprefix(HUB_PREFIX))).name

    @cached_property
    def config(self) -> dict[str, Any]:
        return self._json(self._required(CONFIG))

    @cached_property
    def tokenizer(self) -> Any:
        library, path = _library("tokenizers"), self._required("tokenizer.json")
        settings = self._json(path) | _WHOLE_TEXTS
        try:
            loaded = library.Tokenizer.from_str(json.dumps(settings))
            # From its release 1.0 on, the library encodes only with a compiled tokenizer.
            return loaded.compile() if hasattr(loaded, "compile") else loaded
        except Exception as error:  # The library raises nothing narrower.
            raise UserError(f"{path}: it is not a tokenizer ({error}).") from error

    def encode(self, text: str) -> list[int]:
        """The tokens of a text, with those that the tokenizer puts before any."""
        return [int(token) for token in self.tokenizer.encode(text).ids]

    def decode(self, tokens: list[int]) -> str:
        return str(self.tokenizer.decode(tokens, skip_special_tokens=True))

    @cached_property
    def end_tokens(self) -> frozenset[int]:
        path = self._find("generation_config.json")
        settings = self.config | (self._json(path) if path else {})
        ends: Any = settings.get("eos_token_id")
        return frozenset(int(end) for end in np.ravel(ends) if end is not None)

    def tensor(self, name: str, *shape: int) -> Reals:
        """As float32. `name` lacks the `model.` or `transformer.` that a file may put first."""
        if name not in self._tensors:
            raise UserError(f"{self.source}: its weights lack {name}, which {CONFIG} calls for.")
        file, key = self._tensors[name]
        stored = file.get_slice(key)
        if stored.get_dtype() not in _FLOAT_TYPES or tuple(stored.get_shape()) != shape:
            raise UserError(
                f"{self.source}: {key} is {stored.get_dtype()}{stored.get_shape()}, but {CONFIG} "
                f"calls for floats of shape {list(shape)}. Give the model before any quantization."
            )
        values = np.asarray(file.get_tensor(key), np.float32)
        if not np.isfinite(values).all():
            raise UserError(f"{self.source}: {key} holds values that are not finite.")
        return values

    @cached_property
    def _tensors(self) -> dict[str, tuple[Any, str]]:
        """The open file and the full name of each."""
        safetensors = _library("safetensors")
        _library("ml_dtypes")  # It gives NumPy bfloat16.
        names = [_WEIGHTS]
        if not self._find(_WEIGHTS) and (index := self._find(f"{_WEIGHTS}.index.json")):
            shards = self._json(index).get("weight_map", {}).values()
            names = sorted({Path(shard).name for shard in shards})
        tensors = {}
        for path in map(self._required, names):
            try:
                file = safetensors.safe_open(path, framework="numpy")
            except (safetensors.SafetensorError, OSError) as error:
                raise UserError(f"{path}: it cannot be read ({error}). Fetch it again.") from error
            for key in file.keys():  # noqa: SIM118  (it is no dict)
                tensors[key.removeprefix("model.").removeprefix("transformer.")] = file, key
        return tensors

    def _required(self, name: str) -> Path:
        if path := self._find(name):
            return path
        raise UserError(
            f"{self.source}: it has no {name}. Timing needs {CONFIG} alone. Values also need "
            f"{_WEIGHTS} and tokenizer.json, as `save_pretrained` writes them."
        )

    def _find(self, name: str) -> Path | None:
        if not self._on_hub:
            path = Path(self.source, name)
            return path if path.is_file() else None
        hub, errors = _library("huggingface_hub"), _library("huggingface_hub.errors")
        try:
            return Path(hub.hf_hub_download(self.source.removeprefix(HUB_PREFIX), name))
        except (errors.EntryNotFoundError, OSError, ValueError) as error:
            if isinstance(error, errors.EntryNotFoundError) and name != CONFIG:
                return None
            cause = str(error).strip().partition("\n")[0]
            raise UserError(
                f"{self.source}: {name} cannot be fetched ({cause}). Check the name, which is "
                "hf:ORG/NAME, and the network. For a gated model, run `hf auth login`."
            ) from error

    @staticmethod
    def _json(path: Path) -> dict[str, Any]:
        try:
            found = json.loads(read_text(path))
        except ValueError as error:
            raise UserError(f"{path}: it is not JSON ({error}).") from error
        if not isinstance(found, dict):
            raise UserError(f"{path}: it must hold a JSON object.")
        return found


def _library(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise UserError(
            f"A language model needs {name}. Run {install_command('language')}."
        ) from error
