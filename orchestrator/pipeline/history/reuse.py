"""Decides which of a run's tasks can take an earlier pass, and keeps the run's own passes for later."""

from orchestrator import __version__
from orchestrator.backends.base import Backend
from orchestrator.backends.conditions import MAX_FILES, MAX_FILES_WITHOUT_REUSE, Conditions, UnknownConditions
from orchestrator.backends.protocol import Order
from orchestrator.environments.environment import Environment
from orchestrator.environments.layout import runner_digest
from orchestrator.pipeline.history.passes import Passes
from orchestrator.pipeline.setup import Setup
from orchestrator.results.folder import RunFolder
from orchestrator.results.model import CellRecord, TaskResult
from orchestrator.support.files import digest_of


def _identity(order: Order, record: CellRecord) -> str | None:
    return record.environment_of(order.task.suite).identity


class Reuse:
    def __init__(self, setup: Setup, backend: Backend, folder: RunFolder, *, is_resumed: bool) -> None:
        self._backend, self._progress, self._is_resumed = backend, setup.progress, is_resumed
        self._is_wanted = setup.request.reuses_passes
        self._passes = Passes(setup.infrastructure.cache, folder)
        self._conditions = Conditions(MAX_FILES if self._is_wanted else MAX_FILES_WITHOUT_REUSE)
        self._digests: dict[str, str | None] = {}  # of each task's conditions, as they were before it started

    def restore_pass(self, order: Order, record: CellRecord, environment: Environment) -> Order:
        """Copies an earlier pass into the run's folder, if reuse is wanted. Returns the order, split as it was."""
        self._digests[order.name] = self._digest_of_conditions(order, environment)
        if self._is_wanted:
            order = self._passes.with_last_split(order, _identity(order, record))
            self._passes.restore(order, _identity(order, record), self._digests[order.name])
        return order

    def remember(self, order: Order, record: CellRecord, result: TaskResult) -> None:
        """A resumed run keeps no pass, since it adopts tasks that began in other conditions."""
        conditions = None if self._is_resumed else self._digests[order.name]
        self._passes.keep(order, _identity(order, record), conditions, result)

    def _digest_of_conditions(self, order: Order, environment: Environment) -> str | None:
        try:
            place = self._backend.describe_conditions(order, self._conditions)
            secrets = self._conditions.variables(order.task.secrets, are_secret=True)
        except (UnknownConditions, OSError) as error:
            reason = f"{error.filename}: {error.strerror}." if isinstance(error, OSError) else error
            if self._is_wanted:
                self._progress.warn(f"suite {order.task.suite} is not reused: {reason}")
            return None
        ours = __version__, runner_digest()
        return digest_of(ours, self._backend.name, place, secrets, environment.digest, environment.interpreter)
