"""The files that a study leaves for other tools, in a folder that may hold a user's files too."""

import json
import os
import re
import tomllib
from pathlib import Path

from diastole.dsa.folders import OutputFolder
from diastole.dsa.hardware_file import format_hardware
from diastole.loop import store, tables
from diastole.loop.result import Result

RECOMMENDED = "recommended.toml"
REPORT = "report.html"
_RESULT = "result.json"
_POINT_FILE = re.compile(r"hardware/point-\d{4,}\.toml")
_FIRST_DESIGN = ",".join(tables.FIRST_COLUMNS)
_FIRST_POINTS = rf"{_FIRST_DESIGN},cycles,latency_ms,[^\n]*,technology(,\"?\w+:[^\n]*)?\r?\n"
_FIRST_BEGINNINGS = {
    "points.csv": _FIRST_POINTS,
    "front.csv": _FIRST_POINTS,
    "layers.csv": rf"{_FIRST_DESIGN},workload,layer,[\w,]*,energy_uj(,\w+_cycles)*\r?\n",
    _RESULT: r'{\n "version": 1,\n "command": "(explore|sweep)",\n "workloads": ',
    REPORT: r"<!doctype html>\n(<[^\n]*\n){6}<title>Diastole: ",
}
"""How the files of version 0.1 begin. It kept no record of what it wrote."""


class StudyFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path)
        self._folder = OutputFolder(path, self._is_from_first_release)

    def check(self) -> None:
        """Refuse, before any work is done, if the study's files would replace a user's."""
        self._folder.check([RECOMMENDED, REPORT, _RESULT, *tables.TABLES, *self._point_files()])

    def write(self, result: Result) -> None:
        """Write the result's files, and remove hardware files that it no longer stands behind."""
        machines = {point.hardware_file: point for point in result.front}
        if result.recommendation:
            machines[RECOMMENDED] = result.recommendation
        files = {}
        for name, point in machines.items():
            options = " ".join(["--effort", str(point.effort), *point.design.flags()])
            heading = f"# Point {point.index}, scored with {options}.\n"
            files[name] = heading + format_hardware(point.hardware)
        files |= {name: tables.format_csv(result, name) for name in tables.TABLES}
        files[_RESULT] = json.dumps(result.to_json(), indent=1) + "\n"
        self._folder.remove({RECOMMENDED, *self._point_files()}.difference(machines))
        self._folder.write(files)

    def write_page(self, html: str) -> Path:
        self._folder.write({REPORT: html})
        return self._path / REPORT

    def _point_files(self) -> list[str]:
        names = (f"hardware/{path.name}" for path in self._path.glob("hardware/*"))
        return sorted(filter(_POINT_FILE.fullmatch, names))

    def _is_from_first_release(self, name: str, content: bytes) -> bool:
        if not (self._path / store.FILE_NAME).is_file():
            return False
        text = content.decode(errors="replace")
        if name in _FIRST_BEGINNINGS:
            return bool(re.match(_FIRST_BEGINNINGS[name], text))
        # Users edit hardware files, so one must still hold the machine that it was written for.
        heading = re.match(r"# Point (\d+), scored with --effort ", text)
        try:
            front = json.loads((self._path / _RESULT).read_bytes())["front"]
            written = [p["hardware"] for p in front if heading and p["index"] == int(heading[1])]
            return tomllib.loads(text)["hardware"] in written
        except (OSError, ValueError, KeyError, TypeError):
            return False
