"""The pages in a real Chromium, which must be on the PATH or named by $CHROMIUM."""

import csv
import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

import diastole
from tests.kernels import HOSTILE_NAMES

pytestmark = pytest.mark.verify
WIDE, NARROW = 1300, 390


@pytest.fixture(scope="module")
def browser():
    names = (os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    path = next(filter(None, map(shutil.which, names)), None)
    assert path, "Install Chromium (apt-get install chromium), or set CHROMIUM to its path."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser, request):
    """Opens a page, and afterwards fails the test on any error, dialog or further request."""
    touch = "phone" in request.node.name
    page, complaints = browser.new_page(has_touch=touch, is_mobile=touch), []
    page.on("console", lambda line: line.type in ("error", "warning") and complaints.append(line))
    page.on("pageerror", lambda error: complaints.append(error))
    page.on("dialog", lambda dialog: complaints.append(dialog))

    def open_page(path, width=WIDE):
        page.on("request", lambda sent: sent.url == path.as_uri() or complaints.append(sent))
        page.set_default_timeout(120_000)
        page.set_viewport_size({"width": width, "height": 900})
        page.goto(path.as_uri())
        page.wait_for_selector("body[data-ready]")
        return page

    yield open_page
    page.close()
    assert not complaints


def figures(page, selector):
    names, values = (page.locator(f"{selector} {tag}").all_inner_texts() for tag in ("dt", "dd"))
    return dict(zip(names, values, strict=True))


def assert_shows(shown, cycles, area_mm2, energy_uj):
    assert shown["cycles"] == f"{cycles:,}"
    assert float(shown["area (mm²)"]) == pytest.approx(area_mm2, rel=1e-3)
    assert float(shown["energy (µJ)"]) == pytest.approx(energy_uj, rel=1e-3)


def test_the_study_opens_on_its_recommendation_with_the_limit_drawn(visit, study):
    page, best = visit(study.page), study.result.recommendation
    assert_shows(figures(page, "#best-figures"), best.cycles, best.area_mm2, best.energy_uj)
    expect(page.locator("#recommendation")).to_contain_text("not been run on RTL")
    expect(page.locator("#steps tbody tr")).to_have_count(len(study.result.neighbours))
    limit = page.evaluate("document.getElementById('front').layout.shapes[0].x0")
    assert limit == study.result.setup.limits.max_area_mm2


def read_csv(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def read_table(page, selector):
    headings = page.locator(f"{selector} th").all_inner_texts()
    rows = page.locator(f"{selector} tbody tr").evaluate_all(
        "(rows) => rows.map((row) => [...row.cells].map((cell) => cell.textContent))"
    )
    return [dict(zip(headings, row, strict=True)) for row in rows]


def assert_in_row(shown, row):
    """Each of the page's figures is the CSV's, to the digits shown."""
    columns = {
        **{"cycles": "cycles", "latency (ms)": "latency_ms", "area (mm²)": "area_mm2"},
        **{"energy (µJ)": "energy_uj", "power (mW)": "power_mw"},
    }
    for title, column in columns.items():
        number = float(shown[title].replace(",", ""))
        assert number == pytest.approx(float(row[column]), rel=0 if title == "cycles" else 1e-3)
    assert shown["utilization"] == f"{float(row['utilization']):.1%}"


def test_every_figure_on_the_page_is_in_a_csv_file_at_the_effort_named(visit, searched):
    page, folder = visit(searched.page), searched.page.parent
    designs = {(row["point"], row["effort"]): row for row in read_csv(folder / "designs.csv")}
    layers = read_csv(folder / "layers.csv") + read_csv(folder / "later_layers.csv")
    (best,) = (row for row in designs.values() if row["recommended"] == "True")
    assert_in_row(figures(page, "#best-figures"), best)
    for effort in "01":
        page.select_option("#effort", effort)
        shown = read_table(page, "#designs")
        assert len(shown) == sum(e == effort and point != "-1" for point, e in designs)
        for row in shown:
            assert_in_row(row, designs[row["point"], effort])

    def drawn(chart, part):
        return page.evaluate(f"document.getElementById('{chart}').data.{part}")

    own = [
        row for row in layers if (row["point"], row["effort"]) == (best["point"], best["effort"])
    ]
    for name, cycles in drawn("layers", "filter((t) => t.type).map((t) => [t.name, t.y])"):
        assert cycles == [int(row[f"{name.split()[0]}_cycles"]) for row in own]
    for chart, prefix in (("area", "area_mm2:"), ("energy", "energy_uj_in:")):
        blocks = sorted(float(value) for name, value in best.items() if name.startswith(prefix))
        assert drawn(chart, "at(0).x") == pytest.approx(blocks, rel=1e-4)
    for row in read_table(page, "#memories"):
        assert row["bytes read"].replace(",", "") == best[f"bytes_read_of:{row['memory']}"]
    advice = [row for row in read_csv(folder / "advice.csv") if row["kind"] == "step"]
    for shown, row in zip(read_table(page, "#steps"), advice, strict=True):
        assert (shown["knob"], shown["cycles"]) == (row["knob"], f"{int(row['cycles']):,}")
        assert float(shown["change in area"].rstrip("%")) == pytest.approx(
            100 * float(row["area_change"]), abs=0.051
        )
    progress = [row for row in read_csv(folder / "trends.csv") if row["figure"] == "hypervolume"]
    assert drawn("progress", "at(0).y") == [float(row["value"]) for row in progress]

    beaten = next(point for point, _ in designs if (point, "1") not in designs)
    page.select_option("#right", beaten)
    expect(page.locator("#comparison-effort")).to_have_text("Both compiled at effort 0.")
    cycles = read_table(page, "#comparison")[0]
    for point in (best["point"], beaten):
        assert cycles[f"point {point}"] == f"{int(designs[point, '0']['cycles']):,}"


def test_a_double_click_returns_to_the_whole_front(visit, study):
    page = visit(study.page)
    ranges = "document.getElementById('front').layout.xaxis.range"
    whole = page.evaluate(ranges)
    area = page.locator("#front .nsewdrag")
    for _ in range(2):
        area.dblclick(force=True, position={"x": 5, "y": 5})
        page.wait_for_timeout(400)
        assert page.evaluate(ranges) == pytest.approx(whole)


def test_menus_tell_designs_apart_and_the_comparison_sorts_by_number(visit, searched):
    page = visit(searched.page)
    labels = [text.partition(":")[2] for text in page.locator("#left option").all_inner_texts()]
    assert len(set(labels)) == len(labels)
    page.locator("#comparison th button").nth(1).click()
    cells = page.locator("#comparison td:nth-child(2)").all_inner_texts()
    numbers = [float(cell.replace(",", "")) for cell in cells if cell[-1].isdigit()]
    assert numbers == sorted(numbers)


def test_a_command_is_copied_and_a_picked_design_comes_into_view(visit, study):
    page = visit(study.page, NARROW)
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.locator("#commands button").last.click()
    expect(page.locator("#commands button").last).to_have_text("Copied")
    command = page.locator("#commands pre").last.inner_text()
    assert page.evaluate("navigator.clipboard.readText()") == command
    expect(page.locator("#commands")).to_contain_text(os.getcwd())
    page.locator("#designs tbody tr").last.click()
    expect(page.locator("#selected-title")).to_be_in_viewport()


def test_clicking_a_dot_selects_its_design(visit, study):
    page = visit(study.page)
    last = max(
        point.index for point in study.result.front if point is not study.result.recommendation
    )
    position = sorted(point.index for point in study.result.front).index(last)
    dots = page.locator("#front .scatterlayer .trace", has=page.locator("[style*='47, 109, 181']"))
    dots.locator(".point").nth(position).click(force=True)
    expect(page.locator("#selected-title")).to_contain_text(f"Point {last}:")
    point = study.result.points[last]
    assert_shows(figures(page, "#selected-figures"), point.cycles, point.area_mm2, point.energy_uj)
    bars = page.evaluate("document.getElementById('layers').data.flatMap((t) => t.type ? t.y : [])")
    assert sum(bars) == point.workloads[0].cycles
    expect(page.locator("#comparison thead")).to_contain_text(f"point {last}")


def test_the_table_sorts_by_number_and_selects(visit, study):
    page = visit(study.page)
    cycles = sorted(point.cycles for point in study.result.points)
    for expected in (cycles, cycles[::-1]):
        page.locator("#designs").get_by_role("button", name="cycles", exact=True).click()
        shown = page.locator("#designs td:nth-child(3)").all_inner_texts()
        assert shown == [f"{value:,}" for value in expected]
    page.locator("#designs tbody tr").first.click()
    assert figures(page, "#selected-figures")["cycles"] == f"{cycles[-1]:,}"


def test_any_two_designs_compare_and_every_score_can_be_an_axis(visit, study):
    page, (first, *_, last) = visit(study.page), study.result.points
    page.select_option("#left", str(first.index))
    page.select_option("#right", str(last.index))
    cells = page.locator("#comparison tbody tr").first.locator("td").all_inner_texts()
    ratio = last.cycles / first.cycles - 1
    assert cells == ["cycles", f"{first.cycles:,}", f"{last.cycles:,}", f"{ratio:+.1%}"]
    for score in ("latency_ms", "energy_uj", "power_mw"):
        page.select_option("#effect", score)
        page.select_option("#up", score)
        traces = page.evaluate("document.getElementById('front').data.map((trace) => trace.y)")
        drawn = {value for values in traces for value in values}
        assert drawn == {getattr(point, score) for point in study.result.points}


@pytest.mark.parametrize(
    ("limit_ms", "lead"), [(1, "Build point 0"), (1e-9, "No design meets the limits")]
)
def test_a_study_of_one_design_draws_within_its_limit_or_not(
    visit, hostile, tmp_path, limit_ms, lead
):
    limits = diastole.Limits(max_latency_ms=limit_ms)
    diastole.sweep(hostile, tmp_path, vary={"rows": [4]}, limits=limits, verify=0, jobs=1)
    page = visit(tmp_path / "report.html")
    expect(page.locator("#recommendation")).to_contain_text(lead)
    expect(page.locator("#designs tbody tr")).to_have_count(1)


def test_a_study_that_is_still_running_has_a_page(visit, hostile, tmp_path):
    def report_midway(progress):
        if progress.stage == "search" and progress.done and not pages:
            pages.append(diastole.report(tmp_path).replace(tmp_path / "midway.html"))

    pages, vary = [], {"rows": [2, 4, 8, 16], "cols": [2, 4, 8, 16]}
    diastole.sweep(hostile, tmp_path, vary=vary, verify=0, jobs=1, progress=report_midway)
    page = visit(pages[0])
    expect(page.locator("#recommendation")).to_contain_text("The best so far")
    expect(page.locator("header")).to_contain_text("not finished")


def test_a_run_shows_its_figures_and_names_stay_text_in_tables_and_tooltips(visit, simulation):
    page, result = visit(simulation.page), simulation.result
    shown = figures(page, "#figures")
    assert_shows(shown, result.cycles, result.area.total_mm2, result.energy.total_uj)
    expect(page.locator("#table td").first).to_have_text(HOSTILE_NAMES[0])
    expect(page.locator("#diagram")).to_contain_text("24 KiB")
    page.locator("#layers .barlayer .point path").first.hover(force=True)
    expect(page.locator("#layers .hoverlayer")).to_contain_text(HOSTILE_NAMES[0])


@pytest.mark.parametrize("kind", ["study", "simulation"])
def test_a_page_fits_a_phone_and_a_swipe_over_a_chart_scrolls_it(visit, request, kind):
    page = visit(request.getfixturevalue(kind).page, NARROW)
    assert page.evaluate("document.documentElement.scrollWidth") <= NARROW
    area = page.locator("#layers .nsewdrag")
    area.scroll_into_view_if_needed()
    box, before = area.bounding_box(), page.evaluate("scrollY")
    session = page.context.new_cdp_session(page)
    for kind, up in (("Start", 0), ("Move", 30), ("Move", 60), ("Move", 90), ("End", None)):
        fingers = [] if up is None else [{"x": box["x"] + 50, "y": box["y"] + 100 - up}]
        session.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": fingers})
    page.wait_for_function(f"() => scrollY > {before}", timeout=20_000)


def test_resnet50s_page_is_under_10_mb_and_draws(visit, tmp_path):
    run = diastole.simulate("resnet50")
    run.write_report(tmp_path / "resnet50.html", run.advise(neighbours=False))
    assert (tmp_path / "resnet50.html").stat().st_size < 10_000_000
    page = visit(tmp_path / "resnet50.html")
    expect(page.locator("#table tbody tr")).to_have_count(len(run.layers))

    shown = "document.getElementById('timeline').data[0].dx"
    whole = page.evaluate(shown)
    area = page.locator("#timeline .nsewdrag")
    area.scroll_into_view_if_needed()
    box = area.bounding_box()
    page.mouse.move(box["x"] + 100, box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + 150, box["y"] + 50, steps=3)
    page.mouse.up()
    page.wait_for_function(f"() => {shown} < {whole / 10}")
    area.dblclick(force=True)
    page.wait_for_function(f"() => {shown} === {whole}")

    slowest = max(run.layers, key=lambda layer: layer.cycles)
    labels = page.locator("#layers .xtick text").all_text_contents()
    assert any(slowest.name.endswith(label.lstrip("…")) for label in labels)
    classifier = read_table(page, "#table")[-1]
    assert classifier["bound by"] == "memory"
    page.locator("#table tbody tr").last.click()
    expect(page.locator("#timeline .annotation")).to_have_text(classifier["layer"])
    start, end = page.evaluate("document.getElementById('timeline').layout.xaxis.range")
    assert (end - start, end) == (run.layers[-1].cycles, run.cycles)
