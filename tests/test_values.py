"""How a value is written in a cell, read again, and measured against its reference."""

import math
from unittest.mock import MagicMock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.results.comparisons import Comparison, ValueRule
from orchestrator.results.values import MAX_ELEMENTS, Unusable, Value, is_named, size_text
from orchestrator.runner.evidence.junit import read_report
from orchestrator.runner.hooks.mlmatrix_values import as_text


def compared(value, expected, rtol=0.0, atol=0.0):
    rule = ValueRule(0, "x", rtol, atol, None, {}, "reference", is_whole=True)
    return Comparison(0, "test", "x", "", "", "no-reference").measured(
        rule, [as_text(value)], Value.read([as_text(expected)])
    )


@given(st.lists(st.floats() | st.integers(), max_size=6))
def test_every_digit_arrives(numbers):
    assert list(map(repr, Value.read([as_text(numbers)]).elements)) == list(map(repr, numbers))
    assert compared(numbers, numbers).state == "within"


@given(st.floats(-1e6, 1e6), st.floats(-1e6, 1e6), st.floats(0, 2), st.floats(0, 1e6))
def test_the_tolerance_is_that_of_numpy(value, expected, rtol, atol):
    is_close = abs(value - expected) <= atol + rtol * abs(expected)
    assert compared(value, expected, rtol, atol).state == ("within" if is_close else "drift")


@pytest.mark.parametrize(
    ("value", "expected", "detail"),
    [
        (1.021, 1.0, "x is 1.021, and 1 in the reference: off by 0.021 (2.1%), where 0.001 is allowed"),
        (math.nan, 1.0, "x is nan, and 1 in the reference"),
        (1.0, math.inf, "x is 1, and inf in the reference"),
        (-math.inf, math.inf, "x is -inf, and inf in the reference"),
        (1e-9, 0.0, "x is 1e-09, and 0 in the reference: off by 1e-09, where 0 is allowed"),
        ([1.0], 1.0, "x is of shape 1, and a scalar in the reference"),
        ([[1, 2]], [[1], [2]], "x is of shape 1x2, and of shape 2x1 in the reference"),
        ([[1], [2, 3]], 1, "x has rows of different lengths"),
        ("cpu", 1, "x is not a number or an array of numbers: 'cpu'"),
        (None, 1, "x is not a number"),
        ([0] * (MAX_ELEMENTS + 1), 1, "x has more than 100,000 elements"),
        (10**400, 10**400 + 1, "x is 1000"),
        ([[100.5, 1], [2.2, 3]], [[100, 1], [2, 3]], "x[1, 0] is 2.2, and 2 in the reference: off by 0.2 (10%)"),
        ([[100.5, 1], [2.2, 3]], [[100, 1], [2, 3]], "That is the worst of 2 such elements in 4"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_drifts(value, expected, detail):
    found = compared(value, expected, rtol=1e-3)
    assert (found.state, detail in found.detail) == ("drift", True), found.detail


def test_a_drift_is_shown_with_enough_digits():
    assert compared(1.00000001, 1.0).detail.startswith("x is 1.00000001, and 1 in")
    assert [size_text(share, 3) for share in (0.021, 0.5, 12, 1.234e-7, None)] == [
        "2.1%",
        "50%",
        "1200%",
        "1.2e-05%",
        "3",
    ]


@pytest.mark.parametrize(
    ("text", "elements"),
    [
        (" 1.5E-3 ", [0.0015]),
        (".5", [0.5]),
        ("+2", [2]),
        ("-Inf", [-math.inf]),
        ("[1, inf]", [1, math.inf]),
        ("True", [1]),
    ],
)
def test_numbers_as_other_runners_print_them(text, elements):
    assert Value.read([text]).elements == elements


@pytest.mark.parametrize("text", ["", "null", "0,5", '"1"', "{}", "[1, null]", "[1. 2. ... 3.]", "[" * 100_000])
def test_what_is_no_number(text):
    with pytest.raises(Unusable):
        Value.read([text])


def test_a_name_that_is_recorded_again_is_a_list():
    assert Value.read(["1", "2", "3"]) == Value((3,), [1, 2, 3])


def test_only_a_star_is_special_in_a_pattern():
    pairs = [("loss*", "loss"), ("*[0]", "val.loss[0]"), ("loss", "loss2"), ("l?ss", "loss")]
    assert [is_named(*pair) for pair in pairs] == [True, True, False, False]


def test_other_objects_stay_as_they_print():
    mock, endless = MagicMock(), []
    endless.append(endless)
    assert [as_text(value) for value in (mock, {"a": 1}, ["a"], endless)] == [str(mock), "{'a': 1}", "['a']", "[[...]]"]
    assert as_text(1 + 2j) == "[1.0,2.0]"


def test_a_report_gives_the_properties_of_its_tests_and_not_of_its_suites(tmp_path):
    (tmp_path / "report.xml").write_text(
        '<testsuite><properties><property name="java" value="17"/></properties><testcase name="a"><properties>'
        '<property name="loss" value="0.5"/><property name="logits"> [1, 2] </property></properties></testcase>'
        '<testcase name="b"><property name="loss" value="1"/></testcase></testsuite>'
    )
    first, second = read_report(tmp_path / "report.xml")
    assert (first.properties, second.properties) == ([["loss", "0.5"], ["logits", "[1, 2]"]], [["loss", "1"]])
