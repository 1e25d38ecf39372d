"""mlmatrix render and mlmatrix collect: a run whose Jobs kubectl creates."""

import re
import shlex
import sys
from pathlib import Path

import yaml

from orchestrator.backends.kubernetes import manifests
from orchestrator.backends.kubernetes.executor import check_platform
from orchestrator.backends.protocol import Attempt, Json, Order
from orchestrator.cli.build import exit_code_of
from orchestrator.cli.options import Options
from orchestrator.cli.places import Places
from orchestrator.cli.run import new_run_id
from orchestrator.cli.stages import begin, build_and_queue, clean_up, conclude, prepare
from orchestrator.cli.workspace import Workspace
from orchestrator.environments.environment import Environment
from orchestrator.errors import ExitCode, MlmatrixError, UsageError
from orchestrator.pipeline.planning import Check
from orchestrator.pipeline.tasks import TaskRunner
from orchestrator.pipeline.workers import Queue, Workers, run_all
from orchestrator.report.progress import Board
from orchestrator.results.folder import RunFolder
from orchestrator.results.model import RunPlan
from orchestrator.spec.model import RunKeys
from orchestrator.support.operation import check_stop, is_stopping


def render(options: Options, out: Path) -> ExitCode:
    space, folder = Workspace(options), RunFolder(out)
    maker = space.maker("kubernetes")
    check, offered = _cluster_if_reachable(space)
    with folder.held(), space.working():
        planned = space.plan(maker.target_of, check, offered)
        prepare(space, planned, with_secrets=False)
        plan = begin(space, folder, new_run_id(), planned, rendered=True)
        workers = Workers()
        build_and_queue(space, folder, plan, planned, maker, lambda *_: None, workers)
        workers.raise_failure()
    check_stop()

    orders = _stored_orders(folder, plan)
    objects: list[Json] = []
    for order in orders:
        attempt = Attempt(order, 1)
        objects += manifests.companions(attempt, space.namespace).values()
        objects.append(manifests.job(attempt, space.namespace, manifests.run_secret_name(plan.run)))
    yaml.dump_all(objects, sys.stdout, _Dumper, sort_keys=False, explicit_start=True, width=1 << 20)
    if names := list(dict.fromkeys(name for order in orders for name in order.task.secrets)):
        place = f" -n {space.namespace}" if space.namespace else ""
        values = "".join(f' --from-literal={name}="${name}"' for name in names)
        space.board.say(
            f"The Jobs read a Secret. Create it with:\n  kubectl{place} create secret generic "
            f"{manifests.run_secret_name(plan.run)}{values}"
        )
    code = exit_code_of(space, planned)
    space.board.say(f"Once they are applied, gather the Jobs with: mlmatrix collect --out {shlex.quote(str(out))}")
    return code


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


# kubectl reads y, n and 1e3 as a boolean or a number, so the dumper must too if it is to quote them.
_Dumper.add_implicit_resolver("tag:yaml.org,2002:bool", re.compile(r"[yYnN]$|[\d.][\w.+-]*$"), list("yYnN.0123456789"))


def _cluster_if_reachable(space: Workspace) -> tuple[Check, dict[str, str]]:
    """Rendering needs no cluster. Where there is one, it tells which cells it cannot host."""
    try:
        backend = space.backend("kubernetes")
        return backend.check, backend.offered()
    except UsageError:
        raise
    except MlmatrixError:
        return check_platform, {"os": "linux", "arch": "x86_64"}


def _stored_orders(folder: RunFolder, plan: RunPlan) -> list[Order]:
    notes = (
        folder.note(record.id, part, "order")
        for record in map(folder.record, plan.cells)
        if not record.outcome
        for suite in record.suites
        for part in record.parts(suite)
    )
    return [Order.from_json(note) for note in notes if note]


def places_of(plan: RunPlan, namespace: str | None, context: str | None) -> Places:
    """Where a stored run is. The flags are for manifests that were applied elsewhere than they were rendered for."""
    options = Options(backend=plan.backend, namespace=namespace, context=context)
    places = Places(options, RunKeys.model_validate({"ray": {"address": plan.options.get("address")}}))
    places.refuse_idle_flags(plan.backend)
    places.namespace, places.context = namespace or plan.options["namespace"], context or plan.options["context"]
    return places


def collect(out: Path, namespace: str | None, context: str | None) -> ExitCode:
    folder, board = RunFolder(out), Board()
    plan = folder.plan()
    if not plan.rendered:
        raise UsageError(
            f"the run in {out} was not made by `render`. Carry on with it by `mlmatrix run --resume --out {out}`."
        )
    backend = places_of(plan, namespace, context).backend("kubernetes", rendered=True)
    tasks = TaskRunner(backend, folder, board, removes_on_stop=False)
    orders = _stored_orders(folder, plan)

    def queue_all(queue: Queue, _: Workers) -> None:
        queue(orders, Environment())

    with folder.held():
        folder.forget_qualification()
        with board.showing():
            run_all(queue_all, tasks.run, min(len(orders), 1000) or 1)
            if is_stopping():
                board.warn(
                    f"the Jobs go on. Gather them with `mlmatrix collect --out {out}`, "
                    f"or end them with `mlmatrix clean --out {out}`."
                )
            elif not any(map(tasks.is_open, orders)):
                clean_up(backend, plan, folder, board)
        return conclude(folder)
