"""The grid: the order of its values, the versions behind floating ones, and defaults."""

import pytest

from orchestrator.report.grid import axis_values, grid_of
from orchestrator.results.model import CellRecord, CellResult, RunPlan, RunResult


def cell(floating=None, **axes):
    versions = {axis: {"version": version} for axis, version in (floating or {}).items()}
    target = {"os": "linux", "arch": "x86_64", "python": "3.12.7"}
    return CellResult(CellRecord("-".join(map(str, axes.values())), axes, floating=versions, target=target), [])


def run_of(*cells):
    return RunResult(RunPlan("run", "mylib", "local", "", "", {}, [cell.record.id for cell in cells]), cells)


def laid_out(*cells):
    grid = grid_of(run_of(*cells))
    rows = [[*values, *(cell and cell.record.id for cell in cells)] for values, cells in grid.rows]
    return [grid.headings, *rows], grid.remarks


@pytest.mark.parametrize(
    ("axis", "given", "ordered"),
    [
        ("torch", "latest 2.10 nightly 2.9.1 oldest pre 2.4", "oldest 2.4 2.9.1 2.10 latest pre nightly"),
        ("python", "3.13t 3.10 cp39 3.13", "cp39 3.10 3.13 3.13t"),
        ("release", "dev 1.10 1.9", "1.9 1.10 dev"),
        ("precision", "fp32 bf16 int8", "fp32 bf16 int8"),
        ("rate", "0.1 0.05 1e-3", "1e-3 0.05 0.1"),
    ],
)
def test_versions_are_sorted_and_words_keep_their_order(axis, given, ordered):
    (found,) = axis_values(run_of(*(cell(**{axis: value}) for value in given.split())))
    assert found.values == ordered.split()


def test_a_range_is_sorted_by_what_it_resolved_to():
    (axis,) = axis_values(run_of(cell(torch="2.6.0"), cell({"torch": "2.4.1"}, torch="<2.5"), cell(torch="2.0.0")))
    assert axis.values == ["2.0.0", "<2.5", "2.6.0"]
    assert [value.text for value in axis.cells] == ["2.6.0", "<2.5 (2.4.1)", "2.0.0"]


def test_a_floating_value_in_a_mapping_shows_its_version():
    (axis,) = axis_values(run_of(cell({"config.torch": "2.4.1"}, config={"torch": "latest"})))
    assert axis.cells[0].text == '{"torch": "latest"} (torch 2.4.1)'


def test_cells_that_disagree_on_the_version_each_give_their_own():
    old, new = ({"numpy": version} for version in ("1.24.4", "2.3.1"))
    table, remarks = laid_out(cell(new, python="3.12", numpy="latest"), cell(old, python="3.8", numpy="latest"))
    assert table == [["numpy", "python 3.8", "python 3.12"], ["latest", "3.8-latest", "3.12-latest"]]
    assert remarks == {"3.8-latest": "numpy 1.24.4", "3.12-latest": "numpy 2.3.1"}


@pytest.mark.parametrize(
    "default", [{"accelerator": "cpu"}, {"python": "3.12"}, {"os": "ubuntu-latest"}, {"arch": "amd64"}]
)
def test_a_default_that_is_spelt_out_gets_no_row_of_its_own(default):
    table, _ = laid_out(cell(fw="2", **default), cell(fw="1"))
    (value,) = default.values()
    assert table == [[*default, "fw 1", "fw 2"], [value, "1", f"2-{value}"]]


def test_two_spellings_of_an_axis_or_a_value_are_one():
    cells = cell(python="3.11", accelerator="gpu"), cell(**{"python-version": "3.12", "accelerator": "cuda"})
    assert laid_out(*cells)[0] == [["accelerator", "python 3.11", "python 3.12"], ["gpu", "3.11-gpu", "3.12-cuda"]]


def test_no_cell_hides_another_that_differs_only_in_spelling_out_a_default():
    table, remarks = laid_out(cell(fw="1"), cell(fw="1", accelerator="cpu"))
    assert (table[1:], remarks) == ([["1", "cpu", "1"], ["1", "cpu", "1-cpu"]], {"1": "1", "1-cpu": "1-cpu"})
