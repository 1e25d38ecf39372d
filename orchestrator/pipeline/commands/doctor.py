"""Looks at this machine, and at what the back end needs."""

from collections.abc import Iterator
from contextlib import closing

from orchestrator.backends.checks import Check, Remark, machine_check
from orchestrator.backends.infrastructure import Infrastructure
from orchestrator.backends.registry import most_demanding_backend, named_backend
from orchestrator.errors import Interrupted, MlmatrixError
from orchestrator.pipeline.cache_limit import VARIABLE, cache_limit
from orchestrator.pipeline.events import Finding, Progress
from orchestrator.pipeline.request import DEFAULT_SPEC, Request
from orchestrator.pipeline.results import DoctorResult
from orchestrator.pipeline.specs import read_spec
from orchestrator.spec.model import RunKeys
from orchestrator.support import disk
from orchestrator.support.cache import Cache
from orchestrator.support.cache_claims import claiming
from orchestrator.support.cache_sizes import Total, measure, size_text


def doctor(request: Request, progress: Progress) -> DoctorResult:
    """It works without a spec, unless the request names one."""
    needs_spec = request.spec_file != DEFAULT_SPEC or request.spec_file.exists() or request.variables
    spec = read_spec(request) if needs_spec else None
    keys, name = (spec.run_keys, spec.name) if spec else (RunKeys(), "mlmatrix")
    named = named_backend(request.backend, keys.backend)
    findings = []
    with (
        closing(Infrastructure(keys, request.backend_settings)) as infrastructure,
        claiming(infrastructure.cache.root),
        closing((named or most_demanding_backend())(infrastructure)) as backend,
    ):
        backend.refuse_unused_settings()
        cache_check = Check("cache", lambda: _look_at_cache(infrastructure.cache))
        for check in (machine_check(infrastructure), cache_check, *backend.checks(name, is_named=bool(named))):
            for level, text in _remarks(check):
                is_optional_problem = level == "problem" and not check.is_needed
                findings.append(Finding("note" if is_optional_problem else level, check.subject, text))
                progress.send(findings[-1])
    return DoctorResult(findings)


def _look_at_cache(cache: Cache) -> Iterator[Remark]:
    limit, size = cache_limit(), Total(measure(cache)).bytes
    if limit is None:
        yield "ok", f"it holds {size_text(size)}, and {VARIABLE} is off."
    else:
        text = f"it holds {size_text(size)}, and its limit is {size_text(limit)}. {VARIABLE} sets that."
        yield "note" if size > limit else "ok", text


def _remarks(check: Check) -> Iterator[Remark]:
    try:
        yield from check.look()
    except Interrupted:
        raise
    except MlmatrixError as error:
        yield "problem", str(error)
    except OSError as error:
        yield "problem", disk.describe(error)
