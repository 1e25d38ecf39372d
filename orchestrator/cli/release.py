"""`nox -s qualify`: build the wheel, run the matrix against it, and apply the gate."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from uv import find_uv_bin

from orchestrator.cli.endings import carry_out
from orchestrator.cli.main import invoke
from orchestrator.errors import ExitCode, MlmatrixError
from orchestrator.resolve.projects import is_installable
from orchestrator.results.folder import RunFolder
from orchestrator.spec.load import load_spec
from orchestrator.support import processes
from orchestrator.support.files import read_json, remove_tree, write_text
from orchestrator.support.text import last_lines, without_logins


def qualify_release(file: Path, arguments: Sequence[str]) -> int:
    """--baseline goes to `qualify`, --out, --project and --var to both commands, and all else to `run`."""
    parser = argparse.ArgumentParser("nox -s qualify --", allow_abbrev=False)
    parser.add_argument("--out", default=str(file.parent / ".mlmatrix/qualify"))
    parser.add_argument("--baseline")
    parser.add_argument("--project")
    parser.add_argument("--var", action="append", default=[])
    known, for_run = parser.parse_known_args(arguments)
    folder, wheel = RunFolder(Path(known.out)), known.project

    def prepare() -> None:
        nonlocal wheel
        folder.forget_qualification()
        wheel = wheel or _build_wheel(file, dict(text.partition("=")[::2] for text in known.var))

    if code := carry_out(prepare):
        return code
    shared = [f"--file={file}", *(f"--var={text}" for text in known.var), *([f"--project={wheel}"] if wheel else [])]
    earlier_plan = read_json(folder.path / "plan.json")
    code = invoke(["run", "--locked", f"--out={known.out}", *shared, *for_run])
    never_began = code == ExitCode.NO_VERDICT and read_json(folder.path / "plan.json") == earlier_plan
    if never_began or code in (ExitCode.USAGE, ExitCode.INTERRUPTED):
        return code
    return invoke(["qualify", known.out, *shared, *([f"--baseline={known.baseline}"] if known.baseline else [])])


def _build_wheel(file: Path, variables: dict[str, str]) -> Path | None:
    """By way of the sdist, as a release is built. None where the spec's project is no folder."""
    spec = load_spec(file, variables)
    folder = spec.folder / str(spec.document.data.get("project") or ".").partition("[")[0]
    if not (folder.is_dir() and is_installable(folder)):
        return None
    dist = file.parent / ".mlmatrix/dist"
    remove_tree(dist)
    write_text(dist.with_name(".gitignore"), "*\n")
    result = processes.run([find_uv_bin(), "build", f"--python={sys.executable}", f"--out-dir={dist}", folder])
    if result.returncode:
        raise MlmatrixError(f"the wheel does not build:\n{last_lines(without_logins(result.stderr))}")
    return next(dist.glob("*.whl"))
