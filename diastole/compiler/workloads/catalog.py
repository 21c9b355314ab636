"""The built-in workloads by name. A built-in's sizes are the parameters of its function."""

import inspect
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from diastole import dsl
from diastole.compiler.workloads import (
    networks,
    normalization,
    operators,
    science,
    signals,
    training,
    transformers,
)
from diastole.compiler.workloads.together import together
from diastole.dsa.errors import UserError, suggestion

LARGEST_SIZE = 2**31 - 1
_SWITCH_WORDS = {"true": 1, "false": 0}


@dataclass(frozen=True)
class Builtin:
    """A workload that needs no file. `modest` has the sizes at which it is part of `all`."""

    name: str
    make: Callable[..., dsl.Workload]
    modest: Mapping[str, int]

    @property
    def description(self) -> str:
        return (self.make.__doc__ or "").partition("\n")[0]

    @property
    def sizes(self) -> dict[str, int]:
        """Each size with its default. Those that default to a bool are switches."""
        return {p.name: p.default for p in inspect.signature(self.make).parameters.values()}


def _everything() -> dsl.Workload:
    """The entire library at modest sizes, for a design that must be good at everything."""
    entries = (entry for entry in BUILTINS.values() if entry.make is not _everything)
    return together({entry.name: entry.make(**entry.modest) for entry in entries})


def _entry(name: str, make: Callable[..., dsl.Workload], **modest: int) -> tuple[str, Builtin]:
    return name, Builtin(name, make, modest)


BUILTINS: Mapping[str, Builtin] = dict(
    [
        _entry("ds-cnn", networks.ds_cnn),
        _entry("resnet8", networks.resnet8),
        _entry("resnet18", networks.resnet18, size=32, width=8, classes=10),
        _entry("resnet50", networks.resnet50, size=32, width=8, classes=10),
        _entry("mobilenet-v1", networks.mobilenet_v1, size=32, width=8, classes=10),
        _entry("mobilenet-v2", networks.mobilenet_v2, size=32, width=8, classes=10),
        _entry("vgg16", networks.vgg16, size=32, width=8, hidden=64, classes=10),
        _entry("matmul", operators.matmul, m=128, n=128, k=128),
        _entry("conv2d", operators.conv2d, size=14, channels=32, filters=32),
        _entry("grouped-conv", operators.grouped_conv, size=14),
        _entry("dilated-conv", operators.dilated_conv, size=14, channels=32, filters=32),
        _entry("transposed-conv", operators.transposed_conv, size=7, channels=32, filters=32),
        _entry("batch-norm", normalization.batch_norm, size=7),
        _entry("layer-norm", normalization.layer_norm, tokens=16),
        _entry("rms-norm", normalization.rms_norm, tokens=16),
        _entry("gelu", transformers.gelu, tokens=16),
        _entry("softmax", operators.softmax, rows=32),
        _entry("attention", transformers.attention, tokens=32, heads=2),
        _entry("bert-base-layer", transformers.bert_base_layer, tokens=32, heads=2, hidden=512),
        _entry("decode-step", transformers.decode_step, cached=63, heads=2, hidden=512),
        _entry("fir", signals.fir, samples=2048),
        _entry("blur", signals.blur, height=48, width=48),
        _entry("sobel", signals.sobel, height=64, width=64),
        _entry("dct8x8", signals.dct8x8, block_rows=8, block_columns=8),
        _entry("dft", signals.dft, size=64),
        _entry("heat2d", science.heat2d, size=32, steps=20),
        _entry("wave2d", science.wave2d, size=32, steps=20),
        _entry("poisson2d", science.poisson2d, size=32, steps=20),
        _entry("cavity", science.cavity, size=15, steps=5),
        _entry("training-step", training.training_step, batch=2, size=8),
        _entry("all", _everything),
    ]
)


def is_builtin(spec: str) -> bool:
    """Whether `spec` is a built-in's name, with or without sizes after a colon."""
    return spec.partition(":")[0] in BUILTINS


def build(name: str, /, **sizes: int) -> dsl.Workload:
    """The built-in called `name`. Sizes that are not given keep their defaults."""
    if name not in BUILTINS:
        raise UserError(f"There is no built-in workload {name!r}. {suggestion(name, BUILTINS)}")
    entry = BUILTINS[name]
    checked = {size: _checked(entry, size, value) for size, value in sizes.items()}
    changed = [
        f"{size}={checked[size]}"
        for size, default in entry.sizes.items()
        if checked.get(size, default) != default
    ]
    spec = f"{name}:{','.join(changed)}" if changed else name
    try:
        workload = entry.make(**checked)
    except UserError as error:
        raise UserError(f"{spec} cannot be built at these sizes. {error}") from None
    workload.name = spec
    return workload


def build_from_spec(spec: str) -> dsl.Workload:
    """A built-in as the command line spells it: `heat2d` or `heat2d:size=64,steps=10`."""
    name, _, settings = spec.partition(":")
    sizes: dict[str, int] = {}
    for setting in filter(None, settings.split(",")):
        size, _, text = (part.strip() for part in setting.partition("="))
        if size in sizes:
            raise UserError(f"{spec}: {size} is given twice. Keep one.")
        try:
            sizes[size] = int(_SWITCH_WORDS.get(text.lower(), text))
        except ValueError:
            raise UserError(
                f"{spec}: {setting!r} must be SIZE=NUMBER with a whole number, as in "
                "heat2d:size=64,steps=10."
            ) from None
    return build(name, **sizes)


def _checked(entry: Builtin, size: str, value: int) -> int:
    defaults = entry.sizes
    if size not in defaults:
        way_out = suggestion(size, defaults) if defaults else "It has none to set."
        raise UserError(f"{entry.name} has no size called {size!r}. {way_out}")
    low, high = (0, 1) if isinstance(defaults[size], bool) else (1, LARGEST_SIZE)
    if not hasattr(value, "__index__") or not low <= value <= high:
        raise UserError(
            f"{entry.name}: {size} = {value!r}, but it must be a whole number from {low} to {high}."
        )
    return operator.index(value)
