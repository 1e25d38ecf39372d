"""A request as `options` in a run's plan.json. The keys are the flags' names, and are part of format 1."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from orchestrator.errors import UsageError
from orchestrator.pipeline.request import Request
from orchestrator.results.model import RunPlan
from orchestrator.runner.hooks.mlmatrix_mask import Mask

_SETTINGS = ("registry", "namespace", "context")
_WEB_LOGIN = re.compile(r"(https?://)(?![^/\s]*\$\{\w+\}@)[^/\s]+@")  # one that ends in ${NAME} gives nothing away


def as_options(request: Request) -> dict[str, Any]:
    return {
        "only": list(request.axis_conditions) or None,
        "cell": list(request.cell_ids) or None,
        "var": [f"{name}={value}" for name, value in request.variables.items()] or None,
        "suite": list(request.suites) or None,
        "project": request.project,
        "backend": request.backend,
        **{name: request.backend_settings.get(name) for name in _SETTINGS},
        "locked": request.requires_current_lock,
        "upgrade": request.resolves_afresh,
        "args": list(request.pytest_args),
        "profile": request.profile,
        "sample": request.sample,
        "tasks": request.suites_by_cell,
        "test": request.single_test,
        "fail_fast": request.stops_at_first_failure,
        "reuse": request.reuses_passes,
        "changed": request.runs_only_affected,
        "record": request.renews_records,
        "explain": request.explains,
        "part": request.part,
        "this_platform": request.keeps_to_platform,
        "run": request.locks_of_run and str(request.locks_of_run),
    }


def masked_options(request: Request, secrets: Iterable[str]) -> dict[str, Any]:
    """Returns the options that hold a login or the value of one of these secrets, with *** in its place."""
    if not (request.variables or request.pytest_args or request.project):
        return {}
    mask, typed = Mask(secrets), as_options(request)

    def hidden(text: str) -> str:
        return mask.value(_WEB_LOGIN.sub(r"\1***@", text))

    shown = {
        "var": [f"{name}={hidden(value)}" for name, value in request.variables.items()],
        "args": [*map(hidden, request.pytest_args)],
        "project": hidden(request.project or ""),
    }
    return {name: value for name, value in shown.items() if value and value != typed[name]}


def _with_options(request: Request, options: Mapping[str, Any]) -> Request:
    return replace(
        request,
        axis_conditions=options["only"] or (),
        cell_ids=options["cell"] or (),
        variables=dict(text.partition("=")[::2] for text in options["var"] or ()),
        suites=options["suite"] or (),
        project=options["project"],
        backend=options["backend"],
        backend_settings={name: options[name] for name in _SETTINGS if options[name]},
        requires_current_lock=options["locked"],
        resolves_afresh=options["upgrade"],
        pytest_args=options["args"],
        profile=options["profile"],
        sample=options["sample"],
        suites_by_cell=options["tasks"],
        single_test=options["test"],
        stops_at_first_failure=options["fail_fast"],
        reuses_passes=options["reuse"],
        runs_only_affected=options.get("changed", False),
        renews_records=options.get("record", False),
        explains=options.get("explain", False),
        part=options.get("part"),
        keeps_to_platform=options.get("this_platform", False),
        locks_of_run=Path(options["run"]) if options.get("run") else None,
    )


def resumed_request(request: Request, earlier: RunPlan) -> Request:
    """The request that the earlier run was started with. Refuses a new one that contradicts it."""
    given = as_options(request)
    stored = {**given, "part": None, "run": None, "changed": False, "record": False, **earlier.options}
    started_with = _with_options(request, stored)
    for name, value in as_options(started_with).items():
        if given[name] and not _means_the_same(name, given[name], value):
            flag = "the arguments after --" if name == "args" else f"--{name.replace('_', '-')}"
            raise UsageError(
                f"run {earlier.run} was started with {flag} as {value or 'unset'}, "
                f"and cannot be resumed with {given[name]}."
            )
    return started_with


def _means_the_same(name: str, given: Any, stored: Any) -> bool:
    if name in ("only", "cell", "var", "suite"):  # their order does not matter
        return set(given) == set(stored or ())
    return bool(given == stored)


def stored_location(plan: RunPlan) -> dict[str, str]:
    """What the run's back end stored as its `location`."""
    others = as_options(Request()).keys() - _SETTINGS
    return {name: value for name, value in plan.options.items() if value and name not in others}
