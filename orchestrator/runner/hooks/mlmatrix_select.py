"""The part of the pytest plugin that chooses the tests of a shard, a retry or a change."""

from __future__ import annotations

import itertools
import json
import os
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Iterator

import pytest
from _pytest.reports import CollectReport  # public only from pytest 7

if TYPE_CHECKING:
    from ..records.events import Select
    from ..records.settings import PluginSettings, SelectionSettings
    from .mlmatrix_groups import groups_of
    from .mlmatrix_recorder import only_lists
    from .mlmatrix_split import split
    from .mlmatrix_unaffected import unpack
    from .mlmatrix_writer import Writer
else:
    from mlmatrix_groups import groups_of
    from mlmatrix_recorder import only_lists
    from mlmatrix_split import split
    from mlmatrix_unaffected import unpack


class Selection:
    """Leaves out the tests that no change has reached, those of other shards, and those that a round has settled."""

    def __init__(self, settings: PluginSettings, writer: Writer, is_worker: bool) -> None:
        self.settings, self.writer = settings, writer
        with open(settings["selection"], encoding="utf-8") as file:
            self.selection: SelectionSettings = json.load(file)
        only = self.selection["only"]
        self.asked = [only] if only else self.selection["tests"]
        self.has_left_out = False
        self.call = 0 if is_worker else self._count_call()

    def _count_call(self) -> int:
        """This call's number among the round's pytest calls. Making a folder claims a number atomically."""
        numbers = itertools.count(1)
        while True:
            number = next(numbers)
            with suppress(FileExistsError):
                os.mkdir(os.path.join(self.settings["folder"], f"call-{self.settings['round']}-{number}"))
                return number

    def is_wanted(self, name: str) -> bool:
        """Whether this is among the tests that were asked for, if any. Each may be a module, a class or a function."""
        return not self.asked or any(name == test or name.startswith((f"{test}[", f"{test}::")) for test in self.asked)

    def is_beside(self, module: str) -> bool:
        """Whether some tests were asked for, and none is in this module or folder."""
        has_one = any(f"{test}::".startswith((f"{module}::", f"{module}/")) for test in self.asked)
        return bool(self.asked and module) and not has_one

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: Any) -> None:
        """A trial needs the result of each of its tests, whatever happens to the others."""
        if self.selection["tests"]:
            session.config.option.maxfail = 0
            session.config.option.continue_on_collection_errors = True

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: Any) -> Any:
        """A trial imports no other test module. Before pytest 8 a package is a file too."""
        is_module = isinstance(collector, pytest.File) and not isinstance(collector, pytest.Package)
        if self.selection["tests"] and is_module and self.is_beside(self.writer.name(collector.nodeid)):
            return CollectReport(collector.nodeid, "passed", None, [])
        return None

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput.update(mlmatrix_call=self.call, mlmatrix_distribution=node.config.option.dist)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self.has_left_out |= getattr(node, "workeroutput", {}).get("mlmatrix_left_out", False)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_finish(self, session: Any) -> Iterator[None]:
        """Chooses the tests, after the command's selection and every plugin's, and before xdist is told of them."""
        config, items = session.config, session.items
        worker = getattr(config, "workerinput", {})
        named = [(item, self.writer.name(item.nodeid)) for item in items]
        wanted = [(item, name) for item, name in named if self.is_wanted(name)]
        with self.writer.unmocked():
            unaffected = self._unaffected(dict(wanted), config)
            left_out = [name for item, name in wanted if item in unaffected]
            wanted = [(item, name) for item, name in wanted if item not in unaffected]
            chosen = self._choose(dict(wanted), worker)
        if len(chosen) < len(set(items)):
            config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
            self.has_left_out = getattr(config, "workeroutput", {})["mlmatrix_left_out"] = True
        items[:] = sorted((item for item in items if item in chosen), key=chosen.__getitem__)
        yield
        if worker.get("workerid", "gw0") == "gw0" and not only_lists(config.option):
            selected = [self.writer.name(item.nodeid) for item in session.items]
            offered = [name for _, name in wanted]
            event: Select = {"event": "select", "offered": offered}
            if left_out:
                event["unaffected"] = left_out
            if selected != offered:
                event["selected"] = selected
            self.writer.write(event)

    def _unaffected(self, names: dict[Any, str], config: Any) -> set[Any]:
        """The tests that need not run. One of them must have passed, since they stand in for that proof."""
        known = unpack(self.selection["unaffected"], names.values())
        if not known:
            return set()
        distribution = getattr(config, "workerinput", {}).get("mlmatrix_distribution", "no")
        groups = dict(zip(names, groups_of(list(names), distribution)))
        affected_groups = {groups[item] for item, name in names.items() if name not in known}
        unaffected = {item for item in names if groups[item] not in affected_groups}
        return unaffected if any(known[names[item]] for item in unaffected) else set()

    def _choose(self, names: dict[Any, str], worker: dict[str, Any]) -> dict[Any, bool]:
        """The tests to run, each with whether it goes last. `names` has the id of each collected test."""
        items, distribution = list(names), worker.get("mlmatrix_distribution", "no")
        shard, shards = self.settings["shard"]
        if shards > 1:
            groups = dict(zip(names.values(), groups_of(items, distribution)))
            mine = split(names.values(), shards, self.selection["durations"], groups)[shard - 1]
            items = [item for item in items if names[item] in mine]
        if worker.get("mlmatrix_call", self.call) <= self.selection.get("calls", 0):
            return self._for_retry({item: names[item] for item in items}, distribution)
        return dict.fromkeys(items, False)

    def _for_retry(self, names: dict[Any, str], distribution: str) -> dict[Any, bool]:
        """The tests that are not settled, with those that could have had a part in their result."""
        items = list(names)
        retry = self.selection
        settled, again, spent = set(retry["settled"]), set(retry["again"]), set(retry["spent"])
        last, scopes = set(retry["last"]), set(retry["scopes"])
        groups = dict(zip(items, groups_of(items, distribution)))
        sharing = dict(zip(items, groups_of(items, distribution, with_shared_state=True)))
        open_groups = {groups[item] for item in items if names[item] not in settled}
        failed_groups = {sharing[item] for item in items if names[item] in again}
        late_groups = {groups[item] for item in items if names[item] in last}

        def is_needed(item: Any) -> bool:
            in_scope = any(self.writer.name(node.nodeid) in scopes for node in item.listchain()[:-1])
            return in_scope or groups[item] in open_groups or sharing[item] in failed_groups

        return {item: groups[item] in late_groups for item in items if names[item] not in spent and is_needed(item)}

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: Any) -> None:
        if self.has_left_out and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = 0
