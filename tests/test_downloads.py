"""The file that is installed is the very one that was locked, or that was named."""

import hashlib
import json
import secrets

import pytest

from helpers.index import sdist, wheel
from helpers.project import TRIVIAL

SHOW = {"unit": {**TRIVIAL, "run": "python -c 'import lib; print(lib.N)'"}}


def lib(number, tag="py3-none-any"):
    return wheel("lib", "1", tag=tag, files={"lib.py": f"N = {number}  # {secrets.token_hex()}"})  # in no cache yet


@pytest.mark.parametrize("rival", ["a wheel that fits better", "the same name at another source"])
def test_the_locked_wheel_is_installed_whatever_else_is_offered(project, index, rival):
    index.add_file("lib", *lib(1, "py30-none-any"))
    (project.home / "links").mkdir()
    project.spec(requirements="lib", resolve={"index": index.url, "find-links": ["../links"]}, suites=SHOW)
    project.cli("lock")
    if rival == "a wheel that fits better":
        index.add_file("lib", *lib(2))
    else:
        name, data = lib(2, "py30-none-any")
        (project.home / "links" / name).write_bytes(data)
    ran = project.run("--locked")
    assert ran.code == 0, ran
    assert ran.printed("unit") == ["1"]


def test_a_broken_download_is_the_indexs_error(project, index):
    name, data = lib(1)
    index.add_file("lib", name, data)
    source, packed = sdist("old", "1", {"setup.py": ""})
    index.add_file("old", source, packed)
    rules = [{"when": {"kind": "sdist"}, "requirements": "old", "resolve": {"build": "old"}}]
    rules.append({"when": {"kind": "wheel"}, "requirements": "lib"})
    project.spec(matrix={"kind": ["wheel", "sdist"]}, rules=rules, resolve={"index": index.url})
    assert project.cli("lock").code == 0
    page = b"<html>Blocked</html>"
    for bad_wheel, bad_sdist in [(page, page), (data[:-60], packed[:-60]), (data.replace(b"N = 1", b"N = 7"), b"")]:
        index.files.update({name: bad_wheel, source: bad_sdist})
        ran = project.run("--locked")
        assert (ran.code, list(ran.reasons.values())) == (3, ["index", "index"]), ran
        assert all("is broken" in cell["detail"] for cell in ran.cells.values())


def test_a_wheel_that_is_replaced_during_the_run_reaches_no_cell(project, index):
    name, data = lib(1)
    path = project.home / name
    path.write_bytes(data)
    index.add("other", "1")
    project.spec(requirements="other", resolve={"index": index.url}, project=f"../{name}", suites=SHOW)
    project.cli("lock")
    answer = index.answer
    index.answer = lambda request: (path.write_bytes(lib(2)[1]), answer(request))  # when the run fetches `other`
    ran = project.run("--locked")
    assert (ran.printed("unit"), path.read_bytes() == data) == (["1"], False)
    record = json.loads((ran.out / "cells" / ran.cell["id"] / "cell.json").read_text())
    assert record["subject"]["artifact"] == hashlib.sha256(data).hexdigest()
    assert project.cli("qualify", project.out).code == 1


def test_a_wheel_that_is_replaced_while_it_is_locked_is_not_tested_with_the_wrong_lock(project, index):
    name, data = lib(1)
    path = project.home / name
    path.write_bytes(wheel("lib", "1", requires=["other"])[1])
    index.add("other", "1")
    project.spec(resolve={"index": index.url}, project=f"../{name}", suites=SHOW)
    answer = index.answer
    index.answer = lambda request: (path.write_bytes(data), answer(request))
    ran = project.run()
    assert (ran.code, "was replaced while it was being read" in ran.stderr) == (2, True), ran
