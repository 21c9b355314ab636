"""The folders of `compile`, `generate` and `export`, which may hold a user's files too."""

import functools
import hashlib
import json
import re
from pathlib import Path

from diastole.api import File, destinations
from diastole.dsa import hardware_file
from diastole.dsa.errors import UserError
from diastole.dsa.folders import OutputFolder
from diastole.dsa.hardware import Hardware

HARDWARE_FILE = "hardware.toml"
_FIRST_RELEASE_STARTS = {
    "program.json": rb'\{\n "format": "diastole-program"',
    "program.asm": rb"; For the \d+x\d+ machine [0-9a-f]{8}\n",
    "graph.txt": rb"stage .*  \((array|vector engine)",
    "workload.dsl": rb"workload ['\"]",
    "diastole_top.v": rb"// Diastole accelerator, hardware id 0x[0-9a-f]{8}\. Generated file\.",
    "diastole_registers.h": rb"/\* .* Written by `diastole export`",
    "diastole_programs.h": rb"/\* .* Written by `diastole export`",
    "README.md": rb"# Integrating the accelerator\n\nThis folder holds one Diastole accelerator",
    HARDWARE_FILE: rb"version = 1\n\n\[hardware\]\n(\w+ = [\d.]+ +# .*\n){11}\Z",
}
"""How the generated files begin that the first release wrote, without a record of them."""
_FIRST_RELEASE_COPIES = {
    *(
        "777f68f427eafcb0",
        "87a8a49234081872",
        "f6a903b13c289d0a",
        "6e4592029fe5e1b9",
        "bf4cd6f3e552ba12",
        "7c4d71ac00715f65",
        "ce78a963797a683f",
        "4be89a407cb9f20c",
    )
}
"""The starts of the hashes of the Makefile, the driver and the testbench that it exported."""


def program_folder(path: File) -> OutputFolder:
    """The folder at `path`, once it is known that it can be written to."""
    destinations.check_folder(path)
    return OutputFolder(path, functools.partial(_from_first_release, Path(path)))


def hardware_files(hardware: Hardware, folder: OutputFolder) -> dict[str, str]:
    """The file that says which machine a folder is for: none if one there already does."""
    try:
        present = hardware_file.load_hardware(folder.path / HARDWARE_FILE)
    except UserError:
        present = None
    same = present is not None and present.knobs() == hardware.knobs()
    return {} if same else {HARDWARE_FILE: hardware_file.format_hardware(hardware)}


def _from_first_release(folder: Path, name: str, content: bytes) -> bool:
    """Whether that release wrote the file. A schedule never counts: users edit those."""
    path = folder / name
    if path.name in _FIRST_RELEASE_STARTS:
        return re.match(_FIRST_RELEASE_STARTS[path.name], content) is not None
    digest = hashlib.sha256(content).hexdigest()
    vouched = _vouched_for(path.with_name("program.json"))
    if path.name in ("inputs.bin", "expected.bin"):
        return bool(vouched)
    return digest in vouched or digest[:16] in _FIRST_RELEASE_COPIES


def _vouched_for(manifest: Path) -> list[str]:
    try:
        return list(json.loads(manifest.read_bytes())["files"].values())
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return []
