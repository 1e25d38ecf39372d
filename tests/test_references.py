"""References in commands: a value arrives as one word, and is never run."""

import json

import pytest

from helpers.project import TRIVIAL

VALUE = "a  b'\"$(touch hacked)`touch hacked`;*\\ $HOME\n${x} é"
WORDS = "python words.py"
V = "${{ matrix.value }}"

SCRIPTS = {
    "bare": (f"{WORDS} {V}", [VALUE]),
    "single-quotes": (f"{WORDS} '<{V}>'", [f"<{VALUE}>"]),
    "double-quotes": (f'{WORDS} "<{V}>"', [f"<{VALUE}>"]),
    "substitution": (f'{WORDS} "$(printf %s {V})"', [VALUE]),
    "here-document": (f'read -r -d "" text <<END || true\n{V}\nEND\n{WORDS} "$text"', [VALUE]),
    "quoted-here-document": (f"read -r -d '' text <<'END' || true\n{V}\nEND\n{WORDS} \"$text\"", [VALUE]),
    "after-a-comment": (f"# it's {V}\n{WORDS} {V}", [VALUE]),
    "list": (WORDS + " ${{ matrix.many }}", ["x y", "*"]),
    "key": (WORDS + " ${{ matrix.config.size }} $((${{ matrix.config.size }} + 1))", ["3", "4"]),
    "absent-axis": (WORDS + " ${{ matrix.elsewhere }}", [""]),
    "variables": (WORDS + " ${{ vars.given }} ${{ vars.kept }}", ["a=b", "default"]),
    "arguments": (["python", "words.py", V, "${{ matrix.many }}"], [VALUE, "x y", "*"]),
    "environment": (f'{WORDS} "$VALUE"', [VALUE]),
}


@pytest.fixture(scope="module")
def ran(new_project):
    project = new_project()
    project.write(
        "words.py", "import json, os, sys\nprint(json.dumps(sys.argv[1:]))\nassert not os.path.exists('hacked')"
    )
    project.spec(
        matrix=[{"value": [VALUE], "many": [["x y", "*"]], "config": [{"size": 3}]}, {"elsewhere": "x"}],
        vars={"given": "default", "kept": "default"},
        env={"VALUE": V},
        suites={name: {**TRIVIAL, "run": script} for name, (script, _) in SCRIPTS.items()},
    )
    return project.run("--var", "given=a=b", "--only", "config.size=3")


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_value_arrives_as_it_is(ran, name):
    assert ran.suite(name)["status"] == "passed", ran.log(name)
    assert json.loads(ran.printed(name)[0]) == SCRIPTS[name][1]


def test_the_variables_are_recorded(ran):
    assert ran.results["vars"] == {"given": "a=b", "kept": "default"}


def test_rules_apply_in_order_and_null_clears(project):
    project.spec(
        matrix={"mode": ["plain", "ruled"]},
        env={"A": "top", "B": "top", "C": "top", "D": "top"},
        rules=[
            {"when": {"mode": "ruled"}, "env": {"B": "first", "C": "first"}},
            {"when": {"mode": ["ruled", "other"], "accelerator": "cpu"}, "env": {"C": "second", "D": None}},
        ],
        suites={"unit": {**TRIVIAL, "env": {"A": "suite"}, "run": "echo $A $B $C ${D-unset} ${LEAK-} ${{ cell.id }}"}},
    )
    ran = project.run(LEAK="from the caller")
    assert ran.printed("unit", "plain") == ["suite top top top plain"]
    assert ran.printed("unit", "ruled") == ["suite first second unset ruled"]
