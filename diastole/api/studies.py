"""Searching for a design, and reporting on the search."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from diastole.api import File, destinations
from diastole.api.machines import load_hardware
from diastole.api.results import Result, load_result, presented
from diastole.api.soc import study_on
from diastole.compiler.importers.load import is_one_workload
from diastole.dsa.errors import UserError, suggestion
from diastole.dsa.files import write_atomic
from diastole.loop import search
from diastole.loop.outputs import StudyFolder
from diastole.loop.report.study import study_page
from diastole.loop.result import Progress
from diastole.loop.study import IMPORTING, Limits, Study, StudyWorkload
from diastole.loop.study_file import TEMPLATE, load_study

if TYPE_CHECKING:
    from diastole.api.compiling import Source

Question: TypeAlias = "Study | Source | Sequence[Source | StudyWorkload]"
"""A `Study`, a study's TOML file, or one or more workloads."""


def explore(
    study: Question,
    out: File | None = None,
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Callable[[Progress], None] | None = None,
    **settings: Any,
) -> Result:
    """Search for the Pareto front, resuming what the folder `out` holds, and write its report.

    Without `out`, nothing is written. `settings` replace fields of `Study` and `Limits`, and the
    keywords of `load_workload` hold for every workload. If the result recommends nothing,
    `Result.check` raises the reason.
    """
    asked = as_study(study, **settings)
    return _run(search.explore, asked, out, jobs=jobs, scheduler=scheduler, progress=progress)


def sweep(
    study: Question,
    out: File | None = None,
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Callable[[Progress], None] | None = None,
    **settings: Any,
) -> Result:
    """As `explore`, but evaluate every legal combination of the values in `vary`."""
    asked = as_study(study, **settings)
    return _run(search.sweep, asked, out, jobs=jobs, scheduler=scheduler, progress=progress)


def report(folder: File) -> Path:
    """Rewrite the page of the study in `folder`, finished or not, and return its path."""
    return _write_report(load_result(folder), folder)


def init(path: File = "study.toml") -> Path:
    """Write a commented study file to edit. An existing file is left alone."""
    if os.path.lexists(path):
        raise UserError(f"{path} already exists. Give another name, or remove it first.")
    write_atomic(path, TEMPLATE)
    return Path(path)


def as_study(question: Question, *, soc: str | None = None, **settings: Any) -> Study:
    """The study that `question` stands for, with fields of it or of its limits replaced.

    `soc` names a board, whose SoC then sets the device, the clock and the memory system.
    """
    study = question if isinstance(question, Study) else _read(question)
    own, of_limits = ([each.name for each in dataclasses.fields(kind)] for kind in (Study, Limits))
    for name in settings:
        if name not in (known := [*own, *of_limits, *IMPORTING]):
            raise UserError(f"A study has no setting {name!r}. {suggestion(name, known)}")
    importing = {name: settings.pop(name) for name in IMPORTING if name in settings}
    limits = {name: settings.pop(name) for name in of_limits if name in settings}
    settings["limits"] = dataclasses.replace(settings.get("limits", study.limits), **limits)
    settings["hardware"] = load_hardware(settings.get("hardware", study.hardware))
    study = dataclasses.replace(study, **settings)
    study = study if soc is None else study_on(soc, study)
    entries = [dataclasses.replace(entry, **importing) for entry in study.entries]
    return dataclasses.replace(study, workloads=entries) if importing else study


def _read(question: Any) -> Study:
    sources: list[Any] = [question] if is_one_workload(question) else list(question)
    files = [source for source in sources if _is_study_file(source)]
    if not files:
        return Study(sources)
    if len(sources) > 1:
        raise UserError(
            f"{files[0]}: a study file lists its own workloads, so give it alone. "
            "A hardware file goes after --hw."
        )
    return load_study(files[0])


def _is_study_file(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".toml"


def _run(command: Callable[..., Any], study: Study, out: File | None, **how: Any) -> Result:
    if out is None:
        return presented(command(study, **how))
    destinations.check_folder(out)
    result = presented(command(study, out, **how))
    _write_report(result, out)
    return result


def _write_report(result: Result, folder: File) -> Path:
    return StudyFolder(folder).write_page(study_page(result, Path(folder)))
