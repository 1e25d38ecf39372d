"""An index that sends broken files, or has a release only in part, must not move a version."""

from contextlib import closing

import pytest

from helpers.index import Index, wheel
from helpers.locks import lock_cases, locked, locked_cases, said_of_cases

PAGE = b"<html>Blocked</html>"


def spoil(index, name, version, fault):
    file, whole = wheel(name, version)
    if fault == "metadata":
        index.files[f"{file}.metadata"] = PAGE
        next(entry for entry in index.pages[name] if entry["filename"] == file)["core-metadata"] = True
    elif fault == "gone":
        del index.files[file]
    else:
        index.files[file] = {"page": PAGE, "cut": whole[:60], "another": wheel("another", "1")[1]}[fault]


def test_a_broken_download_is_the_indexs_fault_whichever_package_it_hits(project, index):
    cases = {}
    for fault in ("page", "cut", "another", "metadata", "gone"):
        index.add(f"x{fault}", "1", "2")
        index.add(f"needs{fault}", "1", requires=[f"x{fault}"])
        spoil(index, f"x{fault}", "2", fault)
        cases |= {fault: {"requirements": f"x{fault}==2"}, f"{fault}-indirect": {"requirements": f"needs{fault}"}}
    index.add("mirrored", "1")
    index.add_file("mirrored", wheel("mirrored", "2")[0], PAGE)
    cases |= {
        "mirrored": {"requirements": "mirrored"},
        "left-out": {"requirements": "xpage", "constraints": "xpage!=2"},
    }

    ran = lock_cases(project, index, cases)
    said = said_of_cases(ran)
    assert (ran.code, said.pop("left-out")) == (3, "1 package"), ran
    assert {case: text.partition(":")[0] for case, text in said.items()} == dict.fromkeys(
        cases.keys() - {"left-out"}, "error (index)"
    )


def test_a_broken_download_moves_neither_latest_nor_oldest(project, index):
    index.add("fw", "1.0", "2.0", "3.0")
    spoil(index, "fw", "1.0", "page")
    spoil(index, "fw", "3.0", "page")
    blocks = [{"fw": ["latest", "2.0.0"]}, {"fw": "oldest", "capped": "yes"}]
    rules = [{"when": {"capped": "yes"}, "constraints": "fw<3"}]
    project.spec(matrix=blocks, frameworks="fw", rules=rules, resolve={"index": index.url})
    ran = project.cli("lock", "--backend", "local")
    assert (ran.code, ran.stdout) == (3, "fw2.0.0: 1 package\n"), ran
    assert [f"the download of fw {version} is broken" in ran.stderr for version in ("1.0", "3.0")] == [True, True]


def test_a_release_that_was_published_with_bad_metadata_is_passed_over(project, index):
    index.add("old", "1")
    index.add("old", "2", requires=["x>=1.*.3 or so"])
    assert lock_cases(project, index, {"any": {"requirements": "old"}, "it": {"requirements": "old==2"}}).code == 0
    found = locked_cases(project)
    assert (found["any"], "invalid metadata" in found["it"]) == ("old1", True)


@pytest.mark.parametrize("indexes", ["searched together", "its own"])
def test_an_unrelated_requirement_moves_no_version(project, index, indexes):
    with closing(Index()) as other:
        together = indexes == "searched together"
        index.add("fw", "1.0", "1.1")
        index.add("unrelated", "1")
        index.add("moved", "1", "2")
        (index if together else other).add("dep", "1", "2")
        if together:  # the first index has these releases, but not for this platform
            other.add("fw", "1.0", tag="cp38-cp38-win32")
            other.add("dep", "2", tag="cp38-cp38-win32")
        lines = ["dep", "moved", *([f"--extra-index-url {other.url}"] if together else [])]
        resolve = {"index": index.url, "indexes": {} if together else {"own": {"url": other.url, "packages": "dep"}}}
        found = []
        for more in ([], ["unrelated", "moved<2"]):
            project.spec(matrix={"fw": "oldest"}, frameworks="fw", requirements=[*lines, *more], resolve=resolve)
            assert project.cli("lock", "--backend", "local").code == 0
            found += locked(project).values()
            (index if together else other).add("dep", "3")
    assert found == [{"fw": "1.0", "dep": "2", "moved": "2"}, {"fw": "1.0", "dep": "2", "moved": "1", "unrelated": "1"}]
