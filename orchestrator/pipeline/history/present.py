"""Describes what a suite would test now, in the terms of its record."""

from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from orchestrator import __version__
from orchestrator.backends.base import Backend
from orchestrator.backends.conditions import MAX_FILES, Conditions
from orchestrator.backends.protocol import Order
from orchestrator.changes.impact import Now
from orchestrator.changes.tree import Outlines, Tree, reader_digest, settings_in
from orchestrator.environments.environment import EnvironmentBuilder
from orchestrator.environments.layout import runner_digest
from orchestrator.environments.sources.selection import git
from orchestrator.pipeline.setup import Setup
from orchestrator.resolve.locker import Locked
from orchestrator.results.model import CellRecord
from orchestrator.support.files import digest_of
from orchestrator.support.once import Once


class Present:
    """It builds nothing but a base image, so a run in which nothing has changed ends quickly."""

    def __init__(self, setup: Setup, backend: Backend, builder: EnvironmentBuilder) -> None:
        self._contents, self._backend, self._builder = setup.contents, backend, builder
        self._outlines, self._conditions = Outlines(setup.infrastructure.cache), Conditions(MAX_FILES)
        self._once = Once()

    def of(self, record: CellRecord, locked: Locked, order: Order) -> Now:
        """Raises UnknownConditions, OSError or CellError where something cannot be compared with another time."""
        plan, target = order.task.plan, locked.request.target
        packages = {name: [version, ""] for name, version in (target.installed or {}).items()}
        packages.update({package.name: [package.version, package.sha256] for package in locked.lock.packages})
        versions, archive = [], digest_of(packages.get(plan.project)) if locked.request.release else ""
        for local, digest in zip(self._contents.locals_of(locked), self._contents.source_digests(locked), strict=True):
            name, version = local.metadata.name, local.metadata.version
            if name == plan.project and plan.artifact:
                archive = digest
            elif name == plan.project or name in plan.editable:  # its files are compared one by one
                if not version and self._contents.asks_git(local, locked):
                    versions.append(self._once(local.path, partial(_described, local.path)))
            else:
                packages[name] = [version or "", digest]
        python = {**asdict(target), "installed": None}
        conditions = {
            "mlmatrix or its Python": digest_of(__version__, runner_digest(), reader_digest()),
            "the suite's definition": _definition(order, record),
            "the cell's Python or image": digest_of(python, self._builder.base_layers(locked.settings)),
            "the wheel or sdist under test": archive,
            "a variable, a mount or a device": digest_of(self._surroundings(order)),
        }
        own = record.own_environments.get(order.task.suite)
        tree = self._once((record.files_key, own and own.sources), partial(self._tree, locked))
        own_packages = [plan.project, *plan.editable]
        return Now(tree, packages, own_packages, digest_of(versions), int(target.minor.partition(".")[2]), conditions)

    def _surroundings(self, order: Order) -> object:
        """A secret counts only by whether it is set. No digest of its value could be compared on another machine."""
        secrets = self._conditions.which_are_set(order.task.secrets)
        return self._backend.describe_surroundings(order, self._conditions), secrets

    def _tree(self, locked: Locked) -> Tree:
        entries = self._contents.files(locked).entries
        files = {entry.path: entry.content for entry in entries if isinstance(entry.content, Path)}
        links = [entry.path for entry in entries if entry.link]
        return Tree(self._contents.file_digests(locked), links, settings_in(files), self._outlines, files)


def _described(folder: Path) -> str:
    """What a build that asks git makes the version of."""
    return git(folder, "describe", "--always", "--tags", "--long") or ""


def _definition(order: Order, record: CellRecord) -> str:
    """A digest of the order, less the packages, the split into shards and the paths of this machine."""
    plan = replace(order.task.plan, packages={}, origins={}, artifact="")
    task = replace(order.task, plan=plan, shards=1, durations="", retries=0)
    mounts = {name: {**keys, "host": ""} for name, keys in order.native.get("mounts", {}).items()}
    native = {**order.native, "mounts": mounts}
    return digest_of(replace(order, run="", task=task, native=native).as_json(), record.subject["image"])
