"""The entry to the MLIR importer, which needs the optional xDSL."""

import importlib.util
from collections.abc import Mapping
from pathlib import Path

from diastole import dsl
from diastole.dsa.errors import UserError, install_command


def import_mlir(path: Path, *, shapes: Mapping[str, tuple[int, ...]]) -> dsl.Workload:
    """The workload of a function of linalg operations on integer tensors."""
    if importlib.util.find_spec("xdsl") is None:
        raise UserError(f"{path}: reading MLIR needs xDSL. Run {install_command('mlir')}.")
    from diastole.compiler.importers.mlir.function import translate_function
    from diastole.compiler.importers.mlir.syntax import parse_function

    return translate_function(path, parse_function(path), shapes)
