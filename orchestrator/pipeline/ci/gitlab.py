"""The jobs for GitLab. They set nothing for the whole pipeline, so that an existing one can include them."""

from collections.abc import Sequence
from pathlib import Path

import yaml

from orchestrator.pipeline.ci.layout import DIST, MERGE, PARTS, RESULTS, Layout, Workflow, check_for_parts, for_gate
from orchestrator.pipeline.ci.source import EXAMPLE
from orchestrator.pipeline.ci.text import HEADER, fill, quoted
from orchestrator.spec.parts import USUAL_PLATFORM

MAIN_FILE = ".gitlab-ci.yml"

_ON_CHANGE = (
    '$CI_PIPELINE_SOURCE == "merge_request_event" || '
    '($CI_PIPELINE_SOURCE != "schedule" && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH)'
)
_ON_TAG = '$CI_COMMIT_TAG && $CI_PIPELINE_SOURCE != "schedule"'
_IS_MERGED = '[ -n "$CI_COMMIT_BRANCH" ]'  # which a merge request's pipeline does not have
_MERGE = f"{MERGE} --split-junit 30MB"


def file_for(layout: Layout) -> Path:
    """Returns .gitlab-ci.yml, unless that has other jobs. Ours then go into a file for it to include."""
    main = layout.root / MAIN_FILE
    has_other_jobs = main.exists() and f"\n.{layout.name}-part:" not in main.read_text("utf-8", "replace")
    return layout.root / f".gitlab/{layout.name}.yml" if has_other_jobs else main


def pipeline_text(layout: Layout, file: Path) -> str:
    has_engine = layout.needs_containers  # otherwise they run in the job's own, which needs no privileges
    return fill(
        "gitlab",
        header=HEADER,
        name=layout.name,
        file=file.relative_to(layout.root).as_posix(),
        python=layout.python,
        source=_source(layout.source),
        engine=["services: [docker:dind]"] if has_engine else [],
        engine_variables=["DOCKER_HOST: tcp://docker:2375", 'DOCKER_TLS_CERTDIR: ""'] if has_engine else [],
        submodules=["GIT_SUBMODULE_STRATEGY: recursive"] if layout.has_submodules else [],
        parts_folder=PARTS,
        results=RESULTS,
        on_change=_ON_CHANGE,
        on_tag=_ON_TAG,
        pull_request_parallel=_parallel(layout.pull_request),
        pull_request=_part_script(layout, layout.pull_request),
        nightly_parallel=_parallel(layout.nightly),
        nightly=_part_script(layout, layout.nightly),
        release_parallel=_parallel(layout.release),
        release=_part_script(layout, layout.release),
        merge=_script([check_for_parts(), _MERGE]),
        build=_script(layout.build_script([USUAL_PLATFORM])),
        built=quoted([layout.lock_file, *([DIST] if layout.package else [])]),
        qualify=_script([check_for_parts(), for_gate(_MERGE), f"{layout.command('qualify')} {RESULTS}"]),
    )


def _source(source: str | None) -> list[str]:
    if source:
        return [f"MLMATRIX_SOURCE: {quoted(source)}"]
    return [f'MLMATRIX_SOURCE: "" # FILL IN THIS LINE with where mlmatrix is, as in {EXAMPLE}']


def _parallel(workflow: Workflow) -> list[str]:
    count = workflow.parts.get(USUAL_PLATFORM, 1)
    return [f"parallel: {count}"] if count > 1 else []


def _part_script(layout: Layout, workflow: Workflow) -> list[str]:
    number = "${CI_NODE_INDEX:-1}"  # which is set only with `parallel`
    return _script(layout.run_script(workflow, f"{number}/${{CI_NODE_TOTAL:-1}}", number, _IS_MERGED))


def _script(lines: Sequence[str]) -> list[str]:
    return yaml.safe_dump(list(lines), width=1000, allow_unicode=True).splitlines()
