"""The part of the pytest plugin that chooses a shard's or a retry's tests."""

from __future__ import annotations

import itertools
import json
import os
from contextlib import suppress
from typing import Any, Iterator

import pytest
from mlmatrix_split import split

NO_TESTS = 5  # pytest's exit code


class Selection:
    """Leaves out the tests of other shards, and those that an earlier round has settled."""

    def __init__(self, settings: dict[str, Any], journal: Any) -> None:
        self.settings, self.journal = settings, journal
        self.has_left_out = False
        self.call = 0 if journal.is_worker else self._count_call()

    def _count_call(self) -> int:
        numbers = itertools.count(1)
        while True:
            number = next(numbers)
            with suppress(FileExistsError):
                os.mkdir(os.path.join(self.settings["folder"], f"call-{self.settings['round']}-{number}"))
                return number

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["mlmatrix_call"] = self.call

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self.has_left_out |= getattr(node, "workeroutput", {}).get("mlmatrix_left_out", False)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, config: Any, items: list[Any]) -> Iterator[None]:
        yield  # the command's own selection comes first
        worker = getattr(config, "workerinput", {})
        ids = {item.nodeid: self.journal.mask.value(item.nodeid) for item in items}
        offered = [ids[item.nodeid] for item in items]
        wanted, last = self._wanted(offered, worker.get("mlmatrix_call", self.call))
        left_out = [item for item in items if ids[item.nodeid] not in wanted]
        items[:] = sorted((item for item in items if ids[item.nodeid] in wanted), key=lambda i: ids[i.nodeid] in last)
        if left_out:
            config.hook.pytest_deselected(items=left_out)
            self.has_left_out = getattr(config, "workeroutput", {})["mlmatrix_left_out"] = True
        if worker.get("workerid", "gw0") == "gw0" and not only_lists(config.option):
            selected = {"selected": [ids[item.nodeid] for item in items]} if left_out else {}
            self.journal.write("select", offered=offered, **selected)

    def _wanted(self, offered: list[str], call: int) -> tuple[set[str], set[str]]:
        """The tests to run, and those of them that go last."""
        with open(self.settings["selection"], encoding="utf-8") as file:
            selection = json.load(file)
        shard, shards = self.settings["shard"]
        wanted = split(offered, shards, selection["durations"])[shard - 1]
        if selection["only"]:
            wanted = {test for test in wanted if selection["only"] in (test, test.partition("[")[0])}
        settled = selection["skip"] if call <= selection.get("calls", 0) else ()
        return wanted.difference(settled), set(selection.get("last", ()))

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: Any) -> None:
        if self.has_left_out and session.exitstatus == NO_TESTS:
            session.exitstatus = 0


def only_lists(option: Any) -> bool:
    names = ("collectonly", "showfixtures", "show_fixtures_per_test", "cacheshow")
    return any(getattr(option, name, False) for name in names)
