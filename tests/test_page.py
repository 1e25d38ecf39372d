"""report.html in headless Chromium, used as a maintainer would."""

import itertools
import json
import re
import shlex
import shutil
from contextlib import closing

import pytest
from playwright.sync_api import expect, sync_playwright

from helpers import pages
from helpers.pages import MARKUP, ODD_FILE, ODD_TEST
from helpers.places import lacking
from helpers.project import PATIENCE, ROOT
from helpers.runs import case, write_run
from orchestrator.report.write import write_reports
from orchestrator.results.folder import RunFolder

LOAD = "#/test?suite=unit&test=tests/test_io.py::test_load"
FAILURE = f"{LOAD}&cell=py3.9-torchlatest"
PHONE = {"width": 375, "height": 700}
DESKTOP = {"width": 1200, "height": 700}
VISITS = itertools.count()  # makes each address new, so that the page is loaded afresh


@pytest.fixture(scope="module")
def tab():
    """One tab for all tests, since a new one takes longer than most of them."""
    program = shutil.which("chromium") or lacking("browser", "chromium is not installed")
    expect.set_options(timeout=PATIENCE * 100)  # in milliseconds. Its own five seconds are too few on a busy machine
    with sync_playwright() as playwright, closing(playwright.chromium.launch(executable_path=program)) as browser:
        yield browser.new_context(offline=True).new_page()


@pytest.fixture(scope="module")
def failing(tmp_path_factory):
    """The run is moved after it was written, as a download is."""
    home = tmp_path_factory.mktemp("page")
    return pages.failing_run(home / "written").rename(home / "moved #1 100%")


@pytest.fixture(scope="module")
def linked(tmp_path_factory):
    return pages.linked_run(tmp_path_factory.mktemp("page"))


@pytest.fixture
def visit(tab):
    """Opens a run's page. Any error, message in the console, or request that leaves the disk fails the test."""
    surprises = []
    listeners = {
        "pageerror": lambda error: surprises.append(error),
        "console": lambda message: surprises.append(message.text),
        "request": lambda request: request.url.startswith("file:") or surprises.append(request.url),
    }

    def visit(folder, address="", size=DESKTOP):
        tab.set_viewport_size(size)
        tab.goto(f"{(folder / 'report.html').as_uri()}?visit={next(VISITS)}{address}")
        return tab

    for event, listener in listeners.items():
        tab.on(event, listener)
    yield visit
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert surprises == []


def link(parent, name):
    return parent.get_by_role("link", name=name).first


def rows(table):
    """The text of each row, without the head."""
    return table.locator("tbody tr").evaluate_all("rows => rows.map(row => [...row.cells].map(cell => cell.innerText))")


def test_the_overview_leads_with_the_verdict_and_counts_no_module_as_a_test(visit, failing):
    page = visit(failing)
    assert page.locator(".verdict").inner_text() == "FAILED: 6 cells: 1 passed, 5 failed"
    assert page.locator(".total").all_inner_texts() == ["6 cells", "127 tests"]
    assert page.locator(".totals .card").last.locator(".badge").all_inner_texts() == [
        *("✗ 2 failed", "~ 1 flaky", "✓ 123 passed", "– 1 skipped"),  # noqa: RUF001
        "✗ 1 module not collected",
    ]
    assert (page.locator("main h2").all_inner_texts()[-1], page.locator(".note").count()) == ("Notes", 5)
    assert (MARKUP in page.locator(".cause pre").first.inner_text(), page.locator("img, b").count()) == (True, 0)


def test_the_grid_sorts_versions_resolves_latest_and_keeps_its_pivot_in_the_address(visit, failing):
    page = visit(failing)
    assert [row[0] for row in rows(page.locator("#grid"))] == ["2.9", "2.10", "latest (2.11.0)"]
    assert page.locator("#grid thead th").all_inner_texts() == ["torch", "python 3.9", "python 3.12"]
    page.get_by_label("Down").select_option("accelerator")
    page.reload()
    assert ([row[0] for row in rows(page.locator("#grid"))], page.url.split("#")[1]) == (["cpu"], "/?down=accelerator")
    page.go_back()
    expect(page.get_by_label("Down")).to_have_value("torch")


def test_a_cell_under_a_cause_opens_that_failure_at_an_address_made_of_names(visit, failing):
    page = visit(failing)
    for heading, test, message in [("test_load", "::test_load", "weights only"), ("test_path", ODD_TEST, MARKUP)]:
        page.locator(".cause", has_text=heading).locator(".badge", has_text="py3.12-torchlatest").click()
        page.reload()
        assert page.locator("h2").inner_text().endswith(test)
        assert message in page.locator("pre.message").inner_text()
        page.go_back()
    assert "has no result of" in visit(failing, f"{LOAD}&cell=gone").locator("main").inner_text()


def test_a_failure_opens_at_its_error_with_its_own_output_and_command(visit, failing):
    page = visit(failing, FAILURE)
    expect(page.locator(".error-line")).to_be_in_viewport()
    assert "loading on 3.9" in page.locator("main").inner_text()
    assert page.locator(".command code").inner_text() == (
        "mlmatrix run --cell py3.9-torchlatest --suite unit --test tests/test_io.py::test_load"
    )


def test_a_cell_shows_what_differs_from_the_nearest_cell_where_each_test_passed(visit, failing):
    page = visit(failing, "#/cell?cell=py3.12-torchlatest")
    load, module, odd = page.locator(".failure").all()
    assert "in which this test passed is py3.12-torch2.10" in load.inner_text()
    assert rows(load) == [["torch", "2.10.0", "2.11.0"], ["triton", "(none)", "3.5.0"]]
    odd.locator("summary").click()
    expect(odd).to_contain_text("in which this test passed is py3.9-torchlatest. No package differs.")
    module.locator("summary").click()
    expect(module).to_contain_text("in which this module was collected is py3.12-torch2.10")
    assert "2 failed, 122 passed, 1 skipped, 1 module not collected." in page.locator("main").inner_text()


def test_earlier_attempts_of_a_test_and_of_a_task_are_shown(visit, failing):
    page = visit(failing, "#/tests?show=flaky")
    link(page, "test_fetch").click()
    link(page, "py3.9-torch2.9").click()
    expect(page.locator("main")).to_contain_text(re.compile("Attempt 1 of 2 failed.*cold start.*first try", re.S))
    text = visit(failing, "#/suite?suite=train&cell=py3.9-torch2.10").locator("main").inner_text()
    assert re.search("killed at 4Gi.*Attempt 1: ! evicted.*node-2 was drained.*epoch 1", text, re.S)


def test_artifacts_and_the_whole_log_are_reached_and_none_runs_in_the_page(visit, failing):
    page = visit(failing, "#/artifacts")
    link(page, ODD_FILE.split("/")[1]).click()
    expect(page.locator("img")).to_have_count(6)
    page = visit(failing, FAILURE)
    for image, width in zip(page.locator("img").all(), (9, 320), strict=True):
        image.scroll_into_view_if_needed()
        expect(image).to_have_js_property("naturalWidth", width)
    log = link(page, "Whole log").evaluate("link => link.href")
    assert log == (failing / "cells/py3.9-torchlatest/suites/unit/output.log").as_uri()
    page.locator("summary", has_text="unit/output.log").click()
    link(page, "notes.txt").click()
    expect(page.locator("body")).to_have_text("kept notes")
    page.go_back()
    expect(page.locator(".log pre")).to_contain_text("line 8999")
    expect(link(page, "notes.txt")).to_be_in_viewport()


def test_back_returns_to_the_same_scroll_position_and_focus_in_a_list_that_was_extended(visit, failing):
    page = visit(failing, "#/tests")
    page.get_by_role("button", name="Show more").click()
    last = link(page, "test_op[119]")
    last.focus()
    position = page.evaluate("scrollY")
    page.keyboard.press("Enter")
    expect(page.locator("h2")).to_have_text("tests/test_ops.py::test_op[119]")
    assert page.evaluate("scrollY") == 0
    page.go_back()
    expect(last).to_be_focused()
    assert page.evaluate("scrollY") == position > 0


def found(page):
    return sorted(page.locator("main tbody th a").all_inner_texts())


def test_search_finds_statuses_reasons_axis_values_and_several_words(visit, failing):
    page = visit(failing)
    load, module = "tests/test_io.py::test_load", "tests/test_amp.py"
    searches = {
        "oom": ["py3.9-torch2.10"],
        "reason=oom failed": ["py3.9-torch2.10"],
        "flaky": ["py3.9-torch2.9", "tests/test_net.py::test_fetch"],
        "failed python=3.9 torch=latest": ["py3.9-torchlatest", module, load],
        "failed torch>2.10 python!=3.12": ["py3.9-torchlatest", module, load],
        "ONLY unpickling triton=3.5 3.9": ["py3.9-torchlatest", load],
        '"only weights"': [],
        "skipped needs tpu": ["tests/test_tpu.py::test_tpu"],
        "drained": ["py3.9-torch2.10"],
        "notes.txt": ["notes.txt"],
    }
    page.keyboard.press("/")
    for query, names in searches.items():
        page.locator("#search:focus").fill(query)
        assert found(page) == names, query
    page.reload()
    assert (page.get_by_label("Search").input_value(), found(page)) == ("notes.txt", ["notes.txt"])
    page.go_back()
    expect(page.locator("h2").first).to_have_text("What went wrong")


def test_a_search_opens_the_log_at_its_word(visit, failing):
    page = visit(failing, '#/search?q="line 8000"')
    link(page, "py3.9-torch2.9").click()
    page.locator(".log pre").first.scroll_into_view_if_needed()
    expect(page.locator(".found-line")).to_be_in_viewport()


def test_the_timeline_has_times_totals_and_the_slowest_tests(visit, failing):
    page = visit(failing, "#/timeline", PHONE)
    assert page.locator(".key > span").all_inner_texts() == ["lock 12s", "build 48s", "wait 36s", "run 1m 48s"]
    assert page.locator(".times").first.inner_text() == "lock 2s, build 8s, wait 3s, run 9s"
    assert page.locator(".track").first.bounding_box()["width"] > 300
    assert rows(page.locator("main"))[0] == ["tests/test_fit.py::test_fit", "1m 15s", "py3.12-torch2.10"]


def test_on_a_phone_no_view_is_wider_than_the_screen_and_errors_fill_it(visit, failing):
    page = visit(failing, size=PHONE)
    for address in ("#/tests", "#/artifacts", "#/search?q=failed", LOAD, "#/cell?cell=py3.12-torchlatest", FAILURE):
        page.evaluate("hash => new Promise(done => { onhashchange = () => done(); location.hash = hash; })", address)
        widths = page.locator("pre").evaluate_all("boxes => boxes.map(box => box.offsetWidth)")
        assert (page.evaluate("document.documentElement.scrollWidth"), min([300, *widths])) == (375, 300), address
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(21, 24, 29)")


def test_a_drift_is_plotted_across_its_axis_beyond_the_band_of_its_tolerance(visit, linked):
    page = visit(linked, size=PHONE)
    page.locator(".cause", has_text="by 5%").locator(".badge").click()
    expect(page.locator("h2")).to_have_text("loss")
    assert page.locator(".labels span").all_inner_texts() == ["1", "2", "3"]
    bands = [band.bounding_box() for band in page.locator("rect.band").all()]
    marks = [mark.bounding_box() for mark in page.locator(".point").all()]
    depths = [mark["y"] + mark["height"] / 2 - band["y"] for mark, band in zip(marks, bands, strict=True)]
    assert [round(depth / bands[0]["height"] * 4) for depth in depths] == [2, 1, -8]
    assert rows(page.locator(".numbers"))[0] == ["r3", "✗ drift", "2.1", "2", "0.1", "0.02"]
    assert page.locator(".command code").inner_text() == "mlmatrix run --cell r3 --suite fit --test t.py::test_fit"
    assert (rows(page.locator(".difference"))[-1], page.evaluate("document.body.scrollWidth")) == (
        ["lib", "1", "3"],
        375,
    )

    page = visit(linked, "#/test?suite=fit&test=t.py::test_fit&cell=r2")
    assert [row[:3] for row in rows(page.locator(".numbers"))] == [
        ["loss <b>", "✗ drift", "is NaN or infinite on one side"],
        ["loss", "✓ within tolerance", "2.01"],
        ["losses", "✓ within tolerance", "[1] 2.01"],
    ]
    assert "device\ncpu" in page.locator("main").inner_text()


def test_the_table_of_saved_in_by_loaded_in_leads_to_one_pairs_failure_and_log(visit, linked):
    page = visit(linked)
    good, bad = "✓ passed", "✗ failed (1 of 1)"
    assert rows(page.locator(".inputs")) == [
        ["release=1", good, good, good],
        ["release=2", bad, good, good],
        ["release=3", bad, bad, good],
    ]
    link(page.locator(".inputs tbody tr").last, "failed").click()
    expect(page.locator("pre.message")).to_have_text(["r3 is too new"])
    assert page.url.endswith("#/suite?suite=load&cell=r1&from=r3")
    assert page.locator(".log summary").all_inner_texts() == ["load/from-r3/output.log"]
    name = page.locator(".failure a").first.inner_text()
    page.get_by_label("Search").fill(name)
    assert (name.endswith(" (from release=3)"), found(page)) == (True, ["r1", "r2", name])


def test_a_passing_run_and_an_incomplete_one(visit, tmp_path):
    page = visit(pages.passing_run(tmp_path / "passing"))
    assert page.locator(".total, main h2").all_inner_texts() == ["1 cell", "1 test", "Grid"]
    page = visit(pages.incomplete_run(tmp_path / "incomplete"))
    assert page.locator(".verdict").inner_text().startswith("INCOMPLETE")
    assert page.locator("main h2").all_inner_texts() == ["Cells without a verdict", "Grid"]
    link(page.locator(".cause", has_text="error (image)"), "n3").click()
    expect(page.locator("pre.message")).to_have_text("the pull was denied")


def test_a_sharded_run_has_each_shards_log_artifacts_and_times(visit, tmp_path):
    page = visit(pages.sharded_run(tmp_path), "#/cell?cell=n1")
    assert page.locator(".log summary").all_inner_texts() == ["unit/shard-2/output.log", "unit/shard-1/output.log"]
    assert page.locator("figcaption a").all_inner_texts() == ["shard-1/a.png"]
    assert re.search(r"Show more \(189 left\)\s+There are more files", page.locator("main").inner_text())
    link(page, "Timeline").click()
    expect(page.locator(".lanes .lane > :first-child")).to_have_text(["✓ n1 unit/shard-1", "✗ n1 unit/shard-2"])
    assert "24s from start to end, without 23h 59m in which nothing ran" in page.locator("main").inner_text()


def test_of_500_cells_it_draws_little_and_a_tile_leads_to_its_cells(visit, tmp_path):
    page = visit(pages.large_run(tmp_path))
    assert page.locator(".verdict").inner_text() == "FAILED: 500 cells: 400 passed, 100 failed"
    assert page.locator("main *").count() < 1500
    assert page.locator("#grid summary").all_inner_texts() == ["✓ 10 passed"] * 40 + ["✗ 10 failed"] * 10
    page.locator("#grid summary", has_text="10 failed").first.click()
    link(page.locator("#grid"), "seed 7: failed").click()
    expect(page.locator("h2")).to_contain_text("python3.9-torch2.8-seed7")
    page.go_back()
    expect(page.locator("#grid details[open] a")).to_have_count(10)


def test_a_run_of_format_1_has_a_page(visit, tmp_path):
    shutil.copytree(ROOT / "tests/format-1/run", tmp_path / "run")
    write_reports(RunFolder(tmp_path / "run"))
    page = visit(tmp_path / "run")
    page.locator(".cause .badge").first.click()
    expect(page.locator(".difference")).to_contain_text("six1.15.01.16.0")


def test_tracebacks_beyond_the_limit_are_left_out_but_each_tests_first_is_kept(tmp_path):
    def cases(axes):
        failed = [case(f"t.py::test_{number}", "failed", "broken") for number in range(20)]
        for result in failed:
            result.text = f"{result.id} in {axes['n']} ".ljust(30_000, "x")
        return [*failed, *([case("t.py::test_late", "failed", "seen once")] if axes["n"] == "19" else [])]

    write_reports(write_run(tmp_path, [{"n": str(number)} for number in range(20)], cases))
    data = re.search('application/json">(.*?)</script>', (tmp_path / "report.html").read_text())[1]
    texts = json.loads(data)["texts"]
    assert 100 < sum(len(text) == 30_000 for text in texts) < 150  # of 400
    assert "Traceback\nseen once" in texts


def test_a_command_copied_by_keyboard_from_a_real_runs_page_shows_the_same_failure(visit, project):
    project.write(
        "test_it.py",
        """
        import os, pytest

        @pytest.mark.parametrize("word", ["fine", "it's $a #1"])
        def test_word(word):
            print("printed in round", os.environ["MLMATRIX_ATTEMPT"])
            assert word == "fine"

        calls = []

        @pytest.mark.flaky(reruns=2)
        def test_repeated():
            calls.append(None)
            print("printed in call", len(calls))
            assert len(calls) == 3
        """,
    )
    project.spec(requirements=["pytest", "pytest-rerunfailures"], suites={"unit": {"run": "pytest", "retries": 1}})
    ran = project.run()
    outputs = [failure["output"] for failure in ran.tests("unit")["test_it.py::test_repeated"]["failures"]]
    assert [re.findall("in call (.)", output) for output in outputs] == [["1"], ["2"]]
    page = visit(ran.out)
    page.locator(".cause .badge").click()
    page.locator("summary", has_text="Attempt 1 of 2").click()
    expect(page.locator("main")).to_contain_text(re.compile("printed in round 1.*printed in round 2", re.S))

    page.get_by_role("button", name="Copy").press("Enter")
    expect(page.get_by_role("status")).to_have_text("Copied")
    page.keyboard.press("/")
    page.keyboard.press("ControlOrMeta+V")
    program, *arguments = shlex.split(page.get_by_label("Search").input_value())
    test = "test_it.py::test_word[it's $a #1]"
    message = ran.tests("unit")[test]["message"]
    again = project.cli(*arguments, "--out", project.out)
    assert (program, again.outcomes()) == ("mlmatrix", {(ran.cell["id"], "unit", test): "failed"})
    assert again.tests("unit")[test]["message"] == message
