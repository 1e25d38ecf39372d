"""`--group NAME` among the requirements."""

import pytest

from orchestrator.resolve.requirements import BadRequirement, Requirements


def lines_of(folder, groups, name="test"):
    (folder / "pyproject.toml").write_text(f"[dependency-groups]\n{groups}")
    requirements = Requirements(folder, group_home=folder)
    requirements.add(f"--group {name}")
    return requirements.lines


def test_a_group_has_the_lines_of_those_that_it_includes_in_their_order(tmp_path):
    groups = """
        My_Tests = ["first", {include-group = "DEV"}, "last>=1", "first"]
        dev = ["second"]
        [tool.uv]
        dev-dependencies = ["third"]
    """
    lines = lines_of(tmp_path, groups, "my.tests")
    assert [line.text for line in lines] == ["first", "second", "third", "last>=1", "first"]
    assert {line.group for line in lines} == {(tmp_path, "my-tests")}


def test_a_group_may_have_the_editable_lines_that_pdm_writes(tmp_path):
    (tmp_path / "tool").mkdir()
    (tmp_path / "tool/setup.py").touch()
    (line,) = lines_of(tmp_path, 'test = ["-e file:///${PROJECT_ROOT}/tool#egg=tool"]')
    assert (line.path, line.editable) == (tmp_path / "tool", True)


@pytest.mark.parametrize(
    ("groups", "words"),
    [
        ("tests = []", 'has no dependency group "test". Did you mean "tests"?'),
        ('test = [{include-group = "gone"}]', "pyproject.toml: Dependency group 'gone' not found"),
        ('test = [{include-group = "test"}]', "test includes itself"),
        ('test = [{include-group = "lint"}]\nlint = [{include-group = "test"}]', "test -> lint, lint -> test"),
        ('test = [{include = "lint"}]', "Invalid dependency group item: {'include': 'lint'}"),
        ('test = ["no such line"]', '"no such line" is not a requirement'),
    ],
)
def test_a_wrong_group_is_explained(tmp_path, groups, words):
    with pytest.raises(BadRequirement) as caught:
        lines_of(tmp_path, groups)
    assert words in str(caught.value)
