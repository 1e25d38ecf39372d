"""A project with a build back end of its own, which needs no index and shows what its build was given."""

import subprocess

BACKEND = """
import glob, os, subprocess, zipfile

def build_wheel(out, *_):
    {first}
    name = "mine-1-py3-none-any.whl"
    with zipfile.ZipFile(os.path.join(out, name), "w") as wheel:
        add = lambda path, content: wheel.writestr(zipfile.ZipInfo(path), content)
        for path in sorted(path for pattern in {reads} for path in glob.glob(pattern)):
            with open(path, "rb") as file:
                add("mine_files/" + os.path.basename(path), file.read(40))
        add("mine_files/__init__.py", "")
        add("mine-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: mine\\nVersion: 1\\n")
        add("mine-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        add("mine-1.dist-info/RECORD", "")
    return name
"""
PYPROJECT = """
[build-system]
requires = []
build-backend = "packer"
backend-path = ["."]
[project]
name = "mine"
version = "1"
"""
# A line for each file that the build has packed: its name and its content.
SHOW_FILES = (
    'cd "$VIRTUAL_ENV"/lib/python3/site-packages/mine_files; for name in [!_]*; do echo "$name $(cat $name)"; done'
)


def write_project(project, *, reads, files=None, folder=".", first=""):
    """The build runs the statement `first`, and packs the files that the globs in `reads` match."""
    project.write(f"{folder}/pyproject.toml", PYPROJECT)
    project.write(f"{folder}/packer.py", BACKEND.format(reads=reads, first=first))
    for name, content in (files or {}).items():
        project.write(name, content)


def git(folder, *arguments):
    settings = ["-c", "user.name=A", "-c", "user.email=a@example.com", "-c", "protocol.file.allow=always"]
    return subprocess.check_output(["git", "-C", folder, *settings, *arguments], text=True, stderr=subprocess.STDOUT)


def commit(folder):
    git(folder, "init", "-q")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "A change")
