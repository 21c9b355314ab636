import csv
import dataclasses
import json
import shlex
from html.parser import HTMLParser

import pytest

from diastole.cli import main
from diastole.loop.report import study as study_report
from tests.kernels import HOSTILE_NAMES


class Page(HTMLParser):
    """The tags of a page, the files that it refers to, and the data that its script gets."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.in_data = [], [], False
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]
        self.in_data = ("id", "data") in attrs

    def handle_data(self, text):
        if self.in_data:
            self.data, self.in_data = json.loads(text), False


@pytest.mark.parametrize("kind", ["study", "simulation"])
def test_a_page_is_one_file_in_which_names_stay_text(request, kind):
    page = Page(request.getfixturevalue(kind).page.read_text())
    assert page.links == ["data:,"]
    assert page.tags.count("script") == 3
    assert "b" not in page.tags
    assert HOSTILE_NAMES[0] in json.dumps(page.data)


def test_no_cell_of_a_csv_is_a_formula(study):
    tables = list(study.page.parent.glob("*.csv"))
    cells = {
        cell for path in tables for row in csv.reader(path.read_text().splitlines()) for cell in row
    }
    assert {"'=1+1", HOSTILE_NAMES[0]} <= cells
    assert not [cell for cell in cells if cell.startswith("=")]


def test_the_page_holds_the_studys_figures_and_layers(study):
    data = Page(study.page.read_text()).data
    assert data["varied"] == ["rows", "bus_bytes"]
    for shown, point in zip(data["points"], study.result.points, strict=True):
        assert (shown["cycles"], shown["area_mm2"]) == (point.cycles, point.area_mm2)
        layers = [sum(causes) for each in shown["workloads"] for _, _, _, *causes in each["layers"]]
        assert sum(layers) == point.cycles
    shares = [share for _, share in data["progress"]]
    assert shares == sorted(shares)
    assert shares[-1] == 1


def test_a_large_study_keeps_layers_for_the_recommendation_first(study, monkeypatch):
    monkeypatch.setattr(study_report, "MAX_LAYER_ROWS", 0)
    data = Page(study_report.study_page(study.result, study.page.parent)).data
    kept = [point["index"] for point in data["points"] if point["workloads"][0]["layers"]]
    assert kept == [study.result.recommendation.index]


def test_a_study_with_no_point_yet_has_a_page(study):
    begun = dataclasses.replace(
        study.result, points=(), front=(), recommendation=None, reason="Nothing yet."
    )
    page = Page(study_report.study_page(begun, study.page.parent))
    assert page.data["sentences"] == ["Nothing yet."]


def test_the_pages_command_reproduces_the_recommendation(study, capfd):
    command = Page(study.page.read_text()).data["commands"][0]
    assert main([*shlex.split(command)[1:], "--engine", "model", "--json"]) == 0
    cycles = json.loads(capfd.readouterr().out)["cycles"]
    assert cycles == study.result.recommendation.workloads[0].cycles
