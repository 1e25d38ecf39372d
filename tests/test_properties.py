"""Seeded properties of expansion, cell ids and the merged report."""

import io
import itertools
import json
import re
import tempfile
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

from hypothesis import assume, given
from hypothesis import strategies as st

from orchestrator.backends.kubernetes.manifests import label_value
from orchestrator.results.merge import write_junit
from orchestrator.results.model import CellRecord, CellResult, Outcome, RunPlan, RunResult, TaskResult
from orchestrator.runner.evidence.cases import OUTCOMES, Case, count
from orchestrator.runner.evidence.junit import read_report
from orchestrator.spec.load import load_spec

LABEL = re.compile(r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?")


def cells_of(matrix):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "matrix.yaml")
        path.write_text(json.dumps({"matrix": matrix, "suites": {"unit": {"run": "true"}}}))
        return load_spec(path).cells(lambda _: [], lambda _: None, {})


def by_githubs_rules(axes, exclude, include):
    product = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    kept = [cell for cell in product if not any(entry.items() <= cell.items() for entry in exclude)]
    added = []
    for entry in include:
        fitting = [cell for cell in kept if all(cell[key] == entry[key] for key in entry.keys() & axes.keys())]
        for cell in fitting:
            cell.update(entry)
        added += [] if fitting or entry in added else [entry]
    return kept + added


small_values = st.sampled_from(["1", "2", "x"])


@st.composite
def blocks(draw):
    axes = draw(st.dictionaries(st.sampled_from("abc"), st.lists(small_values, min_size=1, unique=True), min_size=1))
    exclude = draw(st.lists(st.dictionaries(st.sampled_from(sorted(axes)), small_values, min_size=1), max_size=3))
    include = draw(st.lists(st.dictionaries(st.sampled_from("abcde"), small_values, min_size=1), max_size=4))
    return axes, exclude, include


@given(blocks())
def test_expansion_follows_githubs_rules(block):
    axes, exclude, include = block
    expected = by_githubs_rules(axes, exclude, include)
    assume(expected)
    assert [cell.axes for cell in cells_of({**axes, "exclude": exclude, "include": include})] == expected


awkward_values = st.text("abAB019._-/ <=é$'", min_size=1, max_size=4) | st.text("ab", min_size=60, max_size=70)
awkward_axes = st.dictionaries(
    st.sampled_from(["a", "a1", "mode", "cuda-version"]),
    st.lists(awkward_values, min_size=1, max_size=4, unique=True),
    min_size=1,
    max_size=3,
)


@given(st.lists(awkward_axes, min_size=1, max_size=2))
def test_ids_are_unique_and_valid_as_names(matrix):
    ids = [cell.id for cell in cells_of(matrix)]
    assert len({each.lower() for each in ids}) == len(ids)
    assert all(LABEL.fullmatch(each) and ".." not in each for each in ids)


@given(awkward_axes, st.data())
def test_an_id_stays_when_other_cells_are_added(axes, data):
    more = {
        axis: data.draw(st.permutations(list(dict.fromkeys([*values, data.draw(awkward_values)]))))
        for axis, values in axes.items()
    }
    after = {json.dumps(cell.axes): cell.id for cell in cells_of([more, data.draw(awkward_axes)])}
    assert all(after[json.dumps(cell.axes)] == cell.id for cell in cells_of(axes))


@given(st.text(max_size=80))
def test_any_text_makes_a_valid_label(text):
    assert LABEL.fullmatch(label_value(text))


hostile = st.text(
    st.characters(codec=None) | st.sampled_from(["\x00", "\x1b", "<", "&", "\udcff", "\ufffe"]), max_size=8
)
cases = st.builds(
    Case, hostile, hostile, hostile, st.sampled_from(OUTCOMES), hostile, hostile, hostile, st.floats(0, 100)
)


@given(st.lists(st.lists(cases, max_size=5), min_size=1, max_size=4), hostile)
def test_the_merged_report_is_well_formed_and_holds_every_result(suites, text):
    cells = [
        CellResult(CellRecord(str(number), {"axis": text}), [TaskResult("unit", Outcome(), count(each))])
        for number, each in enumerate(suites)
    ]
    stream = io.BytesIO()
    write_junit(RunResult(RunPlan("run", text, "local", "", "", {}, []), cells), lambda n, _: suites[int(n)], stream)

    root = ElementTree.fromstring(stream.getvalue())
    assert [int(suite.get("tests")) for suite in root] == [len(each) for each in suites]
    assert int(root.get("failures")) == len(root.findall(".//failure"))
    with tempfile.NamedTemporaryFile() as file:
        file.write(stream.getvalue())
        file.flush()
        read = read_report(Path(file.name))
    assert Counter(case.outcome for case in read) == Counter(case.outcome for each in suites for case in each)
