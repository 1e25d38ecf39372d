"""Which cell is whose reference or producer, and what is refused before anything runs."""

import pytest
import yaml

from helpers.links import WAIVER
from orchestrator.errors import SpecError
from orchestrator.spec.ages import is_no_newer
from orchestrator.spec.links import Links
from orchestrator.spec.load import load_spec

SAVE = {"run": "true", "artifacts": ["models"]}


@pytest.fixture
def links_of(tmp_path):
    def links_of(matrix, suites=None, **keys):
        spec = {"matrix": matrix, "suites": suites or {"unit": {"run": "true"}}, **keys}
        (tmp_path / "matrix.yaml").write_text(yaml.safe_dump(spec, sort_keys=False))
        loaded = load_spec(tmp_path / "matrix.yaml")
        return Links(loaded, loaded.cells(lambda _: [], lambda _: None, {}))

    return links_of


def words(links, cell):
    return " ".join(str(value) for value in links.cells[cell].axes.values()) if cell else None


def references(links):
    return {
        words(links, name): words(links, found.cell)
        for name, cell in links.cells.items()
        for found in links.references(cell)
    }


def producers(links):
    return {
        words(links, name): [words(links, other) for other in links.producers(name, "load")] for name in links.cells
    }


def against(**axes):
    return [{"value": "loss", "against": axes}]


def loading(**needs):
    return {"save": SAVE, "load": {"run": "true", "needs": {"suite": "save", **needs}}}


def test_a_reference_has_the_same_other_axes(links_of):
    matrix = {
        "python": ["3.11", "3.12"],
        "accelerator": ["cpu", "gpu"],
        "exclude": [{"python": "3.12", "accelerator": "cpu"}],
    }
    links = links_of(matrix, compare=against(accelerator="cpu"))
    assert references(links) == {"3.11 cpu": "3.11 cpu", "3.11 gpu": "3.11 cpu", "3.12 gpu": None}


def test_a_default_that_is_not_spelt_out_can_be_the_reference(links_of):
    matrix = [{"python": ["3.11"]}, {"python": ["3.11"], "accelerator": ["cuda"], "cuda": ["12.6", "13.0"]}]
    links = links_of(matrix, compare=against(accelerator="cpu"))
    assert set(references(links).values()) == {"3.11"}


def test_what_include_attaches_to_a_value_does_not_part_cells(links_of):
    include = [{"backend": "jax", "extra": "a"}, {"backend": "torch", "extra": "b"}]
    links = links_of(
        {"keras": ["3.5", "3.6"], "backend": ["jax", "torch"], "include": include}, compare=against(backend="jax")
    )
    assert references(links)["3.6 torch b"] == "3.6 jax a"


def test_nor_do_the_pins_that_include_gives_each_combination(links_of):
    include = [{"backend": "jax", "keras": "3.5", "jax": "0.5"}, {"backend": "jax", "keras": "3.6", "jax": "0.6"}]
    matrix = {"keras": ["3.5", "3.6"], "backend": ["jax", "torch"], "include": include}
    assert references(links_of(matrix, compare=against(keras="3.5")))["3.6 jax 0.6"] == "3.5 jax 0.5"


def test_cells_that_are_all_included_keep_their_other_axes(links_of):
    include = [{"python": "3.11", "accelerator": "cpu"}, {"python": "3.12", "accelerator": "cuda"}]
    assert references(links_of({"include": include}, compare=against(accelerator="cpu")))["3.12 cuda"] is None


def test_a_key_in_a_mapping_is_an_axis(links_of):
    configs = [{"backend": "jax", "pin": "1"}, {"backend": "torch", "pin": "2"}]
    links = links_of({"python": ["3.11", "3.12"], "config": configs}, compare=against(backend="jax"))
    assert [links.cells[found.cell].axes for found in links.references(list(links.cells.values())[-1])] == [
        {"python": "3.12", "config": configs[0]}
    ]


def test_a_rule_leaves_out_the_cells_without_its_axes_and_beyond_its_condition(links_of):
    matrix = [{"jax": ["0.5", "0.6", "0.7"]}, {"torch": ["2.8"]}]
    links = links_of(matrix, compare=[{"value": "loss", "against": {"jax": "0.5"}, "when": {"jax": {"not": "0.7"}}}])
    assert references(links) == {"0.5": "0.5", "0.6": "0.5"}


def test_older_goes_by_version_and_leaves_an_axis_of_words_free(links_of):
    matrix = {"keras": ["3.10", "3.9"], "backend": ["jax", "torch"]}
    found = producers(links_of(matrix, loading(across=["keras", "backend"], **{"from": "older"})))
    assert found["3.9 jax"] == ["3.9 jax", "3.9 torch"]
    assert len(found["3.10 jax"]) == 4


def test_without_across_a_suite_follows_its_own_cell(links_of):
    links = links_of({"python": ["3.11", "3.12"]}, {"save": SAVE, "load": {"run": "true", "needs": "save"}})
    assert producers(links) == {"3.11": ["3.11"], "3.12": ["3.12"]}


def test_the_ages_of_all_kinds_of_value():
    values = ["oldest", "2.3.1", "<2.4", "2.4.0rc1", "2.4.0", "2.4.1", "2.4", "2.10", "latest", "pre", "dev"]
    for position, value in enumerate(values):
        assert [is_no_newer("torch", value, other) for other in values] == [n >= position for n in range(len(values))]


def test_what_is_needed_is_followed_to_the_end_and_makes_groups(links_of):
    matrix = {"python": ["3.11", "3.12"], "keras": ["1", "2", "3"]}
    links = links_of(matrix, loading(across=["keras"], **{"from": "older"}), compare=against(keras="3"))
    first, second, third, *_ = links.cells
    assert links.with_needed({first: ["save"]}) == {first: ["save"], third: ["save"]}
    assert links.with_needed({first: ["load"]}) == {first: ["save", "load"], second: ["save"], third: ["save", "load"]}
    groups = links.groups(dict.fromkeys(links.cells, ("save", "load")))
    assert groups == [list(links.cells)[:3], list(links.cells)[3:]]


def test_too_many_pairs_are_refused(links_of):
    with pytest.raises(SpecError, match="more than 100,000 pairs"):
        links_of({"seed": list(range(320))}, loading(across="seed"))


KERAS = {"keras": ["3.5", "3.6"], "backend": ["jax", "torch"]}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"compare": against(keras="9")}, "compare[0].against: this matches no cell"),
        ({"compare": against(kears="3.5")}, 'no cell has the axis "kears". Did you mean "keras"?'),
        ({"compare": against(keras=["3.5", "3.6"], backend="jax")}, "could both be the reference of"),
        ({"compare": against()}, "needs at least one entry"),
        ({"compare": [{"value": "loss"}]}, "against: this key is required"),
        ({"compare": [{**against(keras="3.5")[0], "rtol": "1%"}]}, "rtol: expected a number"),
        ({"compare": [{**against(keras="3.5")[0], "atol": "nan"}]}, "atol: must be a finite number"),
        ({"compare": [{**against(keras="3.5")[0], "rtol": -1}]}, "rtol: must be greater than or equal to 0"),
        ({"compare": [{**against(keras="3.5")[0], "suite": "uint"}]}, 'there is no suite "uint"'),
        ({"compare": [{**against(keras="3.5")[0], "when": {"keras": "9"}}]}, "this applies to no cell"),
        (
            {"suites": {"a": {"run": "true", "needs": "a"}}},
            "this is a cycle, so none of its suites could start: a needs a",
        ),
        ({"suites": {name: {"run": "true", "needs": other} for name, other in ("ab", "bc", "ca")}}, "needs b needs c"),
        ({"suites": {"a": {"run": "true", "needs": ["b"]}}}, "a suite needs one other"),
        ({"suites": loading(suite="safe")}, 'there is no suite "safe". Did you mean "save"?'),
        ({"suites": loading(across="kears")}, 'no cell has the axis "kears"'),
        ({"suites": loading(across="backend", **{"from": "older"})}, "no value of backend is a version"),
        ({"suites": loading(**{"from": "older"})}, "`from` chooses among the cells that `across` gives"),
        ({"suites": loading(across="keras", form="all")}, 'unknown key. Did you mean "from"?'),
        ({"suites": loading(suite="${{ matrix.backend }}")}, "`needs` is plain text"),
        ({"suites": {**loading(across="keras"), "save": {"run": "true"}}}, "suite save has no artifacts"),
        ({"suites": {**loading(), "save": {**SAVE, "when": {"keras": "3.5"}}}}, "no cell runs suite save for"),
        ({"gate": {"waivers": [{"value": "loss", "from": {"keras": "3.5"}, **WAIVER}]}}, "write `when`"),
        ({"gate": {"waivers": [{"reason": "why", "until": "2030-01-01"}]}}, "a waiver needs the `test`"),
    ],
)
def test_what_is_refused(links_of, keys, message):
    with pytest.raises(SpecError) as refused:
        links_of(KERAS, **keys)
    assert message in str(refused.value)
