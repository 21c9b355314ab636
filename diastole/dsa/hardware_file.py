"""Hardware as a TOML file: a `[hardware]` table of knobs, each of them optional."""

import os
from collections.abc import Mapping

from diastole.dsa.errors import UserError, suggestion
from diastole.dsa.files import read_toml
from diastole.dsa.hardware import Hardware
from diastole.dsa.knobs import KNOBS, format_knob, parse_knob

FORMAT_VERSION = 1


def load_hardware(
    path: str | os.PathLike[str], changes: Mapping[str, float] | None = None
) -> Hardware:
    """The machine in a file, with `changes` applied before its knobs are checked together."""
    tables = read_toml(path)
    try:
        return Hardware(**{**_knobs(tables), **(changes or {})})
    except UserError as error:
        changed = ", ".join(f"{name}={format_knob(v)}" for name, v in (changes or {}).items())
        raise UserError(f"{path}{f' with {changed}' if changed else ''}: {error}") from error


def format_hardware(hardware: Hardware) -> str:
    """The text of a file that `load_hardware` reads back as `hardware`."""
    settings = {name: f"{name} = {format_knob(value)}" for name, value in hardware.knobs().items()}
    width = max(map(len, settings.values()))
    lines = [f"{setting:<{width}}  # {KNOBS[name].meaning}" for name, setting in settings.items()]
    return "\n".join([f"version = {FORMAT_VERSION}", "", "[hardware]", *lines, ""])


def _knobs(tables: Mapping[str, object]) -> dict[str, float]:
    version = tables.get("version", FORMAT_VERSION)
    if version != FORMAT_VERSION and str(version).strip() != str(FORMAT_VERSION):
        raise UserError(
            f"version = {version!r}, but this release reads only version = {FORMAT_VERSION}. "
            "Correct it, or use the release that wrote the file."
        )
    if "workload" in tables:
        raise UserError(
            "this is a study file. Run `diastole explore` on it, and give the recommended.toml "
            "that it writes."
        )
    for key in tables:
        if key in KNOBS:
            raise UserError(f"{key} stands outside a table. Put a line [hardware] above it.")
        if key not in ("version", "hardware"):
            raise UserError(
                f"a hardware file has no {key!r}. {suggestion(key, ('hardware', 'version'))}"
            )
    knobs = tables.get("hardware")
    if not isinstance(knobs, dict):
        raise UserError("there is no [hardware] table. Add one, with knobs such as rows = 16.")
    if "dataflow" in knobs:
        raise UserError("dataflow belongs to the compiler, not to a machine. Use --dataflow.")
    if "array" in knobs:
        raise UserError("a file gives the array's sides apart. Write rows = 8 and cols = 32.")
    # A value in quotes means what it would mean on the command line.
    return {
        name: parse_knob(name, value) if isinstance(value, str) else value
        for name, value in knobs.items()
    }
