"""Opens what the stages work with, and closes it afterwards."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from orchestrator.backends.base import Backend
from orchestrator.backends.infrastructure import Infrastructure
from orchestrator.backends.registry import backend_class, default_backend, named_backend
from orchestrator.environments.packages.contents import Contents
from orchestrator.errors import UsageError
from orchestrator.pipeline.cache_limit import limited_cache
from orchestrator.pipeline.events import Progress
from orchestrator.pipeline.request import Request
from orchestrator.pipeline.specs import read_selection, read_spec
from orchestrator.pipeline.stored_request import stored_location
from orchestrator.resolve.locker import Locker
from orchestrator.resolve.lockfile import LockFile
from orchestrator.resolve.request import Requests
from orchestrator.results.folder import RunFolder
from orchestrator.results.model import RunPlan
from orchestrator.spec.load import Spec
from orchestrator.spec.model import RunKeys
from orchestrator.spec.selection import Selection
from orchestrator.support.disk import check_temporary_folder


@dataclass(frozen=True)
class Setup:
    """A request with its spec read. It holds no state of a run: each stage hands its result to the next."""

    request: Request
    spec: Spec
    selection: Selection
    infrastructure: Infrastructure
    contents: Contents
    locker: Locker
    progress: Progress

    @property
    def named_backend(self) -> type[Backend] | None:
        return named_backend(self.request.backend, self.spec.run_keys.backend)


@contextmanager
def open_setup(request: Request, progress: Progress, spec: Spec | None = None) -> Iterator[Setup]:
    """Reads the spec, unless one is given. Nothing is contacted or written yet."""
    spec = spec or read_spec(request)
    named_backend(request.backend, spec.run_keys.backend)  # refuses an unknown name
    selection = read_selection(request, spec)
    with (
        closing(Infrastructure(spec.run_keys, request.backend_settings)) as infrastructure,
        limited_cache(infrastructure.cache, progress),
        closing(Contents(spec, infrastructure.cache)) as contents,
    ):
        requests = Requests(spec, contents.describe, contents.pythons.executable, request.project)
        locker = Locker(requests, frozen=request.requires_current_lock, upgrade=request.resolves_afresh)
        if request.locks_of_run:
            locker.keep_to_run(_locks_of_run(request, request.locks_of_run), request.locks_of_run)
        yield Setup(request, spec, selection, infrastructure, contents, locker, progress)


def _locks_of_run(request: Request, path: Path) -> LockFile:
    if request.resolves_afresh or request.requires_current_lock:
        raise UsageError("--run takes the packages from that run, so leave out --upgrade and --locked.")
    folder = RunFolder(path)
    folder.plan()  # refuses a folder without a run
    return folder.locks()


@contextmanager
def using_cache(setup: Setup) -> Iterator[None]:
    """Keeps `clean` away from the cache, for as long as the run's copies of the user's files are in it."""
    check_temporary_folder()
    with setup.infrastructure.cache.in_use(), closing(setup.contents):
        yield


def open_backend(setup: Setup, *, is_rendered: bool = False) -> closing[Backend]:
    """The back end that is named, or else the default."""
    kind = setup.named_backend or choose_default_backend(setup)
    return closing(kind(setup.infrastructure, is_rendered=is_rendered))


def choose_default_backend(setup: Setup) -> type[Backend]:
    kind, reason = default_backend(setup.spec, setup.infrastructure)
    setup.progress.say(f"Using the {kind.name} back end, since {reason}.")
    return kind


@contextmanager
def open_stored_backend(plan: RunPlan, settings: Mapping[str, str]) -> Iterator[Backend]:
    """The back end of a stored run. `settings` are for manifests applied elsewhere than they were rendered for."""
    kind = backend_class(plan.backend)
    kind(Infrastructure(RunKeys(), settings)).refuse_unused_settings()
    with (
        closing(Infrastructure(RunKeys(), {**stored_location(plan), **settings})) as infrastructure,
        closing(kind(infrastructure, is_rendered=plan.rendered)) as backend,
    ):
        yield backend
