"""The manual's specs, commands and links, and the files that earlier versions wrote."""

import json
import re
import runpy
import shlex
import shutil

import jsonschema
import pytest
import yaml
from typer.main import get_command

from helpers.project import ROOT
from orchestrator.cli.main import app
from orchestrator.spec.load import load_spec

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("examples/**/README.md"))]
COMMANDS = get_command(app).commands


def blocks(page, kind):
    return re.findall(rf"^```{kind}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def flags_of(command):
    return {flag for parameter in command.params for flag in parameter.opts if flag.startswith("--")}


def test_every_spec_loads_and_fits_the_schema_which_is_current(tmp_path):
    text = (ROOT / "docs/matrix.schema.json").read_text()
    assert text == runpy.run_path(ROOT / "docs/make_schema.py")["text"]()
    validator = jsonschema.Draft7Validator(json.loads(text))
    shown = [block for page in PAGES for block in blocks(page, "yaml") if "\nsuites:" in block]
    for spec in [*shown, *(path.read_text() for path in ROOT.glob("examples/*/*.yaml"))]:
        (tmp_path / "matrix.yaml").write_text(spec)
        load_spec(tmp_path / "matrix.yaml")
        validator.validate(json.loads(json.dumps(yaml.safe_load(spec), default=str)))
    assert len(shown) >= 5
    assert not validator.is_valid({"matrix": {}, "suites": {"unit": {"run": "x", "timout": "1m"}}})


def flags_in(text):
    return set(re.findall(r"--[a-z][a-z-]*", text))


def table_under(heading):
    """The rows of the first table after a heading in commands.md, as a mapping of the first column to the second."""
    section = (ROOT / "docs/commands.md").read_text().split(f"{heading}\n")[1].split("\n## ")[0]
    return dict(re.findall(r"^\| (`.+?) \| (.+) \|$", section, re.MULTILINE))


def test_the_reference_describes_exactly_the_commands_and_flags_that_exist():
    rows = {usage.strip("`").split()[0]: text for usage, text in table_under("# Commands").items()}
    common = flags_in(" ".join(table_under("## Flags")))
    assert rows.keys() == COMMANDS.keys()
    assert common <= {flag for command in COMMANDS.values() for flag in flags_of(command)}
    for name, command in COMMANDS.items():
        assert flags_of(command) - common <= flags_in(rows[name]) <= flags_of(command), name


def test_every_flag_in_an_example_exists():
    for page in PAGES:
        for name, rest in re.findall(
            r"(?:^ *|`|\$ |: |- )mlmatrix ([a-z]+)( --[^`|\n]*)", page.read_text(), re.MULTILINE
        ):
            assert flags_in(rest.partition(" -- ")[0]) <= flags_of(COMMANDS[name]), page


def anchors_of(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.+)$", page.read_text().lower(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]+)#?([^)]*)\)", page.read_text()):
        assert (page.parent / path).exists()
        assert not anchor or anchor in anchors_of(page.parent / path)


@pytest.mark.slow
def test_the_tutorial_from_init_to_a_qualified_cluster_run(project, cluster):
    page = ROOT / "docs/tutorial.md"
    project.write(
        "pyproject.toml",
        '[project]\nname = "mylib"\nversion = "1"\nrequires-python = ">=3.11,<3.13"\ndependencies = ["numpy>=1.26"]\n'
        "[dependency-groups]\ntest = []\n",
    )
    project.write("src/mylib.py", "import numpy")
    project.write("tests/test_it.py", "def test_it(): import mylib")
    for line in "".join(blocks(page, "console")).splitlines():
        line = line.replace("$REGISTRY", cluster.registry).replace("$NAMESPACE", cluster.namespace)
        ran = project.cli(*shlex.split(line)[2:])
        assert ran.code == 0, (line, ran)
    written = (project.path / "matrix.yaml").read_text().splitlines(keepends=True)
    assert ["".join(line for line in written if line[0] != "#")] == blocks(page, "yaml")


def test_what_was_stored_in_format_1_still_opens(project):
    shutil.copytree(ROOT / "tests/format-1", project.path, dirs_exist_ok=True)
    (project.path / "run").rename(project.out)
    stored = json.loads((project.out / "results.json").read_text())
    assert project.cli("lock", "--check", "--backend", "docker").code == 0
    ran = project.cli("report", project.out)
    assert (ran.code, "fails where six>=1.16.0" in ran.stdout) == (1, True)
    for before, after in zip(stored["cells"], ran.results["cells"], strict=True):
        assert all(after[key] == before[key] for key in before.keys() - {"suites"})
    assert project.cli("qualify", project.out).code == 0
