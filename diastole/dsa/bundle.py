"""A compiled program as a folder: its image, its constants and a manifest that vouches for both."""

import dataclasses
import functools
import hashlib
import json
from pathlib import Path
from typing import Any

from diastole.dsa.encoding import decode, encode
from diastole.dsa.errors import UserError
from diastole.dsa.files import read_bytes, read_text
from diastole.dsa.hardware import Hardware
from diastole.dsa.isa import Region
from diastole.dsa.knobs import MEMORY_KNOBS, OPTIONAL_KNOBS, format_knob
from diastole.dsa.program import Program, Slot
from diastole.dsa.system_file import system_from_json

FORMAT = "diastole-program"
VERSION = 2
"""Version 2 adds the set-up, the system and the optional knobs. A program without them is 1."""
MANIFEST, IMAGE, CONSTANTS, SETUP = "program.json", "program.bin", "constants.bin", "setup.bin"
_LIMIT_BYTES = 1 << 32
_AGAIN = "Run `diastole compile` again."


def files(program: Program, extra: Any = None) -> dict[str, bytes]:
    """The files of `program`'s folder by name, with any `extra` that JSON can hold.

    The manifest is last, so that an interrupted save leaves checksums that refuse the folder.
    """
    hardware = program.hardware
    constants = program.constants.ljust(program.region_bytes[Region.CONSTANTS], b"\0")
    contents = {IMAGE: encode(program), CONSTANTS: constants}
    if program.setup_program:
        contents[SETUP] = encode(program.setup_program)
    knobs = hardware.essential_knobs()
    body = {
        "hardware": knobs,
        "hardware_id": hardware.identity,
        "region_bytes": dict(zip(_region_names(), program.region_bytes, strict=True)),
        "inputs": [dataclasses.asdict(slot) for slot in program.inputs],
        "outputs": [dataclasses.asdict(slot) for slot in program.outputs],
        "layer_names": program.layer_names,
        "layer_starts": program.layer_starts,
        "weight_densities": program.weight_densities(),
        "files": {name: _sha256(data) for name, data in contents.items()},
        "extra": extra,
    }
    if hardware.system:
        body["system"] = dataclasses.asdict(hardware.system)
    is_newer = program.setup or hardware.system or knobs.keys() & OPTIONAL_KNOBS.keys()
    version = VERSION if is_newer else 1
    manifest = {"format": FORMAT, "version": version, "checksum": _checksum(body), **body}
    return {**contents, MANIFEST: (json.dumps(manifest, indent=1) + "\n").encode()}


def load(folder: Path, hardware: Hardware | None = None) -> tuple[Program, Any]:
    """The program in `folder` and its `extra`.

    With `hardware`, the program is refused unless that differs only in its external memory.
    """
    body = _read_manifest(Path(folder, MANIFEST))
    own = Hardware(**body["hardware"])
    if own.identity != body["hardware_id"]:
        raise UserError(f"{folder}: compiled for another version of the instruction set. {_AGAIN}")
    if "system" in body:
        own = own.with_system(system_from_json(body["system"]))
    if hardware is not None and hardware.identity != own.identity:
        raise UserError(f"{folder}: {_mismatch(own, hardware)}")
    image, constants = (_read_file(folder, name, body) for name in (IMAGE, CONSTANTS))
    program = Program(
        hardware or own,
        decode(image, own),
        tuple(body["region_bytes"][name] for name in _region_names()),
        _slots(body["inputs"]),
        _slots(body["outputs"]),
        constants.__bytes__,
        tuple(body["layer_names"]),
        tuple(body["layer_starts"]),
        decode(_read_file(folder, SETUP, body), own) if SETUP in body["files"] else (),
        functools.partial(tuple, body.get("weight_densities", ())),
    )
    return program, body["extra"]


def _mismatch(own: Hardware, wanted: Hardware) -> str:
    """Why a program for `own` does not run on `wanted`, and the way out."""
    if system := wanted.system:
        for name, reason in system.needed_knobs().items():
            if name not in own.features:
                return (
                    f"compiled without {name}, which the system {system.name} needs because "
                    f"{reason}. Run `diastole compile` again, with that --system."
                )
    differences = ", ".join(
        f"{name} = {format_knob(getattr(own, name))} (not {format_knob(getattr(wanted, name))})"
        for name in own.knobs() | wanted.knobs()
        if name not in MEMORY_KNOBS and getattr(own, name) != getattr(wanted, name)
    )
    return f"compiled for other hardware, with {differences}. {_AGAIN}"


def _read_manifest(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise UserError(
            f"{path.parent}: not a compiled program, because it has no {MANIFEST}. "
            "Name a folder that `diastole compile` wrote."
        )
    try:
        body = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path}: not valid JSON: {error}. {_AGAIN}") from error
    if not isinstance(body, dict) or body.pop("format", None) != FORMAT:
        raise UserError(f"{path}: not the manifest of a compiled program. {_AGAIN}")
    if (version := body.pop("version", None)) not in (1, VERSION):
        raise UserError(
            f"{path}: has version {version!r}, and this reads 1 and {VERSION}. {_AGAIN}"
        )
    if body.pop("checksum", None) != _checksum(body):
        raise UserError(f"{path}: edited or damaged since it was compiled. {_AGAIN}")
    return body


def _read_file(folder: Path, name: str, body: dict[str, Any]) -> bytes:
    path = Path(folder, name)
    data = read_bytes(path, _LIMIT_BYTES)
    if _sha256(data) != body["files"][name]:
        raise UserError(f"{path}: damaged, or not the file that {MANIFEST} describes. {_AGAIN}")
    return data


def _slots(entries: list[dict[str, Any]]) -> tuple[Slot, ...]:
    return tuple(
        Slot(each["name"], tuple(each["shape"]), each["dtype"], each["offset"]) for each in entries
    )


def _region_names() -> list[str]:
    return [region.name.lower() for region in Region]


def _checksum(body: dict[str, Any]) -> str:
    # Through JSON first, which turns every key into a string before the keys are sorted.
    return _sha256(json.dumps(json.loads(json.dumps(body)), sort_keys=True).encode())


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
