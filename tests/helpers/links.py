"""A matrix of releases that need no packages, for the tests of `compare` and `needs`."""

from helpers.project import PYTHON

WAIVER = {"reason": "known", "until": "2099-01-01"}


def releases(project, values, suites, **keys):
    """Each cell sees its value as $RELEASE. Its id is `cell(value)`."""
    matrix = {"python": [PYTHON], "release": [str(value) for value in values]}
    project.spec(**{"matrix": matrix, "env": {"RELEASE": "${{ matrix.release }}"}, "suites": suites, **keys})


def cell(release):
    return f"py{PYTHON}-release{release}"


def reasons(ran):
    return {found["axes"]["release"]: found["reason"] or "passed" for found in ran.results["cells"]}


def table(ran, suite="load"):
    """The status of each pair, by the release that saved and the one that loaded."""
    names = {name: found["axes"]["release"] for name, found in ran.cells.items()}
    return {
        names[entry["from"]] + names[name]: entry["status"]
        for name, found in ran.cells.items()
        for entry in found["inputs"]
        if entry["suite"] == suite
    }


def reporting(script):
    """A suite of another runner than pytest. `script` sets $loss, which stays out of the report if it is empty."""
    report = "<testsuite><testcase name=\"fit\">${loss:+<property name='loss' value='$loss'/>}</testcase></testsuite>"
    return {"run": f"{script}\ncat >report.xml <<END\n{report}\nEND", "junit": "report.xml"}
