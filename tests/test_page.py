"""report.html in headless Chromium."""

import itertools
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from helpers.places import lacking
from helpers.runs import case, write_run

MARKUP = "</script><img src=x onerror=alert(1)><b>bold</b>"
AXES = {"python": [f"3.{n}" for n in range(9, 14)], "torch": [f"2.{n}" for n in range(10)], "seed": list("0123456789")}


def cases(axes):
    flaky = case("t.py::test_flaky")
    flaky.flaky, flaky.failures = axes["seed"] == "0", [{"outcome": "failed", "message": "cold", "text": "cold start"}]
    broken = case("t.py::test_broken", *(["failed", MARKUP] if axes["torch"] >= "2.8" else []))
    others = [case(f"t.py::test_many[{number}]") for number in range(200)]
    return [flaky, broken, case("t.py::test_tpu", "skipped", "needs a TPU"), *others]


@pytest.fixture(scope="module")
def browser_and_file(new_project):
    program = shutil.which("chromium") or lacking("browser", "chromium is not installed")
    project = new_project()
    write_run(project.out, [dict(zip(AXES, row, strict=True)) for row in itertools.product(*AXES.values())], cases)
    project.cli("report", project.out)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program), (project.out / "report.html").as_uri()


@pytest.fixture
def page(browser_and_file):
    browser, address = browser_and_file
    page, surprises = browser.new_page(offline=True), []
    page.on("pageerror", lambda error: surprises.append(error))
    page.on("console", lambda message: surprises.append(message.text))
    page.on("request", lambda request: request.url.startswith(address) or surprises.append(request.url))
    page.goto(address)
    yield page
    assert (surprises, page.locator("img").count()) == ([], 0)
    page.close()


def test_it_leads_with_the_verdict_and_the_cause_and_draws_little_of_500_cells(page):
    expect(page.locator(".verdict")).to_have_text("FAILED: 500 cells: 400 passed, 100 failed")
    expect(page.locator(".cause h3")).to_have_text(
        "test_broken fails where torch>=2.8, on every Python (100 of 100 cells)"
    )
    expect(page.locator(".cause pre")).to_contain_text(MARKUP)
    assert page.locator("main *").count() < 1500


def test_the_grid_goes_over_any_two_axes_and_says_each_status_in_words(page):
    page.get_by_label("Down").select_option("python")
    page.get_by_label("Across").select_option("torch")
    expect(page.locator("#grid tbody th")).to_have_text(AXES["python"])
    expect(page.locator("#grid tbody tr").first.locator("td")).to_have_text(["✓ 10 passed"] * 8 + ["✗ 10 failed"] * 2)


def test_the_keyboard_leads_from_a_search_to_a_test_a_cell_and_its_log(page):
    page.keyboard.press("/")
    page.keyboard.type("onerror")
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("h2").first).to_have_text("t.py::test_broken")
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("pre").first).to_have_text("mlmatrix run --cell python3.9-torch2.8-seed0")
    page.get_by_text("unit/output.log").press("Enter")
    expect(page.locator("details pre").first).to_contain_text(MARKUP)


@pytest.mark.parametrize(
    ("link", "test", "words"), [("Flaky", "flaky", "cold start"), ("Ran in no cell", "tpu", "a TPU")]
)
def test_flaky_tests_and_those_that_never_ran_are_listed(page, link, test, words):
    page.get_by_role("link", name=link, exact=True).click()
    expect(page.locator("tbody th")).to_have_text([f"t.py::test_{test}"])
    page.locator("tbody a").click()
    expect(page.locator("tbody tr").first).to_contain_text(words)


def test_the_timeline_and_dark_mode(page):
    page.get_by_role("link", name="Timeline").click()
    expect(page.get_by_role("img", name="wait 3.0s, run 9.0s", exact=True)).to_be_visible()
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(21, 24, 29)")
