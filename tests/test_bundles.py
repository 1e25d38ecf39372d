"""What comes out of a cell is not trusted."""

import io
import tarfile

import pytest

from helpers.project import TRIVIAL
from orchestrator.runner.evidence.bundle import BadBundle, unpack


def archive(*members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, keys in members:
            member = tarfile.TarInfo(name)
            for key, value in keys.items():
                setattr(member, key, value)
            buffer.write(member.tobuf()) if member.size else tar.addfile(member)
    return io.BytesIO(buffer.getvalue())


@pytest.mark.parametrize("name", ["../outside", "a/../../outside", "{home}/outside"])
def test_a_path_that_leaves_the_folder_is_refused(tmp_path, name):
    with pytest.raises(BadBundle, match="leaves its folder"):
        unpack(archive((name.format(home=tmp_path), {})), tmp_path / "run")
    assert list(tmp_path.iterdir()) == []


def test_links_are_never_made(tmp_path):
    link = ("link", {"type": tarfile.SYMTYPE, "linkname": str(tmp_path)})
    unpack(archive(link, ("link/file", {})), tmp_path / "run")
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_a_size_beyond_the_limit_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(BadBundle, match="beyond the limits"):
        unpack(archive(("artifacts/huge", {"size": 21 << 30})), tmp_path / "run")
    assert list(tmp_path.iterdir()) == []


def test_a_link_that_a_suite_plants_in_its_evidence_does_not_come_back(project, place):
    plant = "for d in /mlmatrix/evidence ../evidence; do [ -d $d ] && break; done; mkdir $d/artifacts; "
    project.spec(
        suites={"unit": {**TRIVIAL, "run": plant + "ln -s /etc/passwd $d/artifacts/link; touch $d/artifacts/x"}}
    )
    ran = project.run()
    assert [path.name for path in (ran.folder("unit") / "artifacts").iterdir()] == ["x"]
