"""The workflows for GitHub Actions. They use no variable or token of the repository, so they work for forks too."""

from pathlib import Path

from orchestrator.pipeline.ci.layout import DIST, MERGE, PARTS, RESULTS, Layout, Workflow, check_for_parts, for_gate
from orchestrator.pipeline.ci.source import EXAMPLE
from orchestrator.pipeline.ci.text import HEADER, fill, quoted
from orchestrator.spec.parts import USUAL_PLATFORM

RUNNERS = {
    USUAL_PLATFORM: "ubuntu-latest",
    "linux-arm64": "ubuntu-24.04-arm",
    "macos-arm64": "macos-latest",
    "macos-x86_64": "macos-15-intel",
}
SOURCE_FILE = ".github/mlmatrix-source.txt"  # which all workflows share
_IS_MERGED = '[ "$GITHUB_EVENT_NAME" = push ] || [ "$GITHUB_EVENT_NAME" = merge_group ]'

# pip cannot read this as a requirement, so it stops and shows it.
_PLACEHOLDER = f"FILL IN THIS LINE with where mlmatrix is, as in {EXAMPLE}"


def source_text(source: str | None) -> str:
    return f"# Where the workflows install mlmatrix from. It is on no package index.\n{source or _PLACEHOLDER}\n"


def workflow_files(layout: Layout) -> dict[Path, str]:
    name, setup = layout.name, _setup(layout)
    pull_request = fill(
        "github-pull-request",
        header=HEADER,
        name=name,
        branches=quoted(layout.branches),
        part=_part_job(layout, layout.pull_request, [*setup, *_cache(layout)]),
        merge=_merge_job(setup, MERGE),
    )
    nightly = fill("github-nightly", header=HEADER, name=name, part=_part_job(layout, layout.nightly, setup))
    folder = layout.root / ".github/workflows"
    return {
        folder / f"{name}.yml": pull_request,
        folder / f"{name}-nightly.yml": nightly,
        folder / f"{name}-release.yml": _release(layout, setup),
    }


def _release(layout: Layout, setup: list[str]) -> str:
    uploads = _upload("lock", layout.lock_file)
    downloads = _download("lock", Path(layout.lock_file).parent.as_posix())
    if layout.package:
        uploads, downloads = [*uploads, *_upload(DIST, DIST)], [*downloads, *_download(DIST, DIST)]
    qualify = fill("github-qualify", qualify=f"{layout.command('qualify')} {RESULTS}").splitlines()
    return fill(
        "github-release",
        header=HEADER,
        name=layout.name,
        setup=setup,
        build=layout.build_script(list(_hosted_parts(layout.release))),
        env=_env(_backend(layout, layout.release)),
        uploads=uploads,
        part=_part_job(layout, layout.release, [*setup, *downloads]),
        merge=_merge_job([*setup, *downloads], for_gate(MERGE), qualify),
    )


def _setup(layout: Layout) -> list[str]:
    submodules = ["submodules: recursive"] if layout.has_submodules else []
    return fill("github-setup", python=layout.python, source_file=SOURCE_FILE, submodules=submodules).splitlines()


def _cache(layout: Layout) -> list[str]:
    files = ", ".join("'" + path.replace("'", "''") + "'" for path in (layout.spec_file, layout.lock_file))
    key = f"{layout.name}-${{{{ matrix.name }}}}-${{{{ hashFiles({files}) }}}}"
    return fill("github-cache", key=quoted(key), name=layout.name).splitlines()


def _upload(name: str, path: str) -> list[str]:
    keys = [f"name: {name}", f"path: {quoted(path)}", "include-hidden-files: true", "overwrite: true"]
    return ["- uses: actions/upload-artifact@v6", "  with:", *(f"    {key}" for key in keys)]


def _download(name: str, folder: str) -> list[str]:
    return ["- uses: actions/download-artifact@v7", "  with:", f"    name: {name}", f"    path: {quoted(folder)}"]


def _hosted_parts(workflow: Workflow) -> dict[str, int]:
    """Returns the parts for which there is a runner. Without any, an empty part lets the merge report the cells."""
    hosted = {platform: workflow.parts[platform] for platform in RUNNERS if platform in workflow.parts}
    return hosted or {USUAL_PLATFORM: 1}


def _part_job(layout: Layout, workflow: Workflow, setup: list[str]) -> str:
    parts = [
        f"- {{name: {platform}-{number}, part: {number}/{count}, runner: {RUNNERS[platform]}}}"
        for platform, count in _hosted_parts(workflow).items()
        for number in range(1, count + 1)
    ]
    script = layout.run_script(workflow, "$PART", "$NAME", _IS_MERGED)
    if workflow is layout.release:
        script = ["# The gate decides, since a failure may have a waiver.", *script[:-1], f"{script[-1]} || [ $? = 1 ]"]
    variables = [f"{name}: ${{{{ secrets.{name} }}}}" for name in (secret.rstrip("?") for secret in layout.secrets)]
    variables += _backend(layout, workflow)
    return fill(
        "github-part",
        needs=["needs: build"] if workflow is layout.release else [],
        parts=parts,
        setup=setup,
        env=_env(variables),
        script=script,
        summary=fill("github-findings", parts_folder=PARTS) if workflow is layout.nightly else [],
        parts_folder=PARTS,
    )


def _backend(layout: Layout, workflow: Workflow) -> list[str]:
    """Returns the variable that names a back end, where the default would not do. Linux runners have an engine."""
    named = layout.spec.run_keys.backend
    if named == "docker" and any(platform.startswith("macos") for platform in workflow.parts):
        return ["MLMATRIX_BACKEND: ${{ runner.os == 'macOS' && 'local' || 'docker' }}"]
    if not (named or layout.needs_containers) and any(map(layout.lacks_an_image, layout.cells)):
        return ["MLMATRIX_BACKEND: local # the official images have no free-threaded Python"]
    return []


def _env(variables: list[str]) -> list[str]:
    return ["env:", *(f"  {variable}" for variable in variables)] if variables else []


def _merge_job(setup: list[str], merge: str, qualify: list[str] | None = None) -> str:
    check = check_for_parts("::error::")
    return fill("github-merge", setup=setup, check=check, merge=merge, qualify=qualify or [], results=RESULTS)
