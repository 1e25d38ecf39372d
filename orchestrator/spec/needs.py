"""Which suite needs which, whatever the cells are."""

from collections.abc import Collection, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

from orchestrator.spec.axes import axis_name
from orchestrator.spec.checks import mapping_at
from orchestrator.spec.document import Document
from orchestrator.spec.fields import as_list
from orchestrator.spec.model import Needs, needs_keys
from orchestrator.support.text import suggestion


def needs_of(data: Mapping[str, Any]) -> dict[str, Needs]:
    """Returns the `needs` of each suite that has one, from the data of a spec whose types have been checked."""
    typed = {name: suite["needs"] for name, suite in data["suites"].items() if suite.get("needs") is not None}
    return {name: Needs.model_validate(needs_keys(keys)) for name, keys in typed.items()}


def check_needs(document: Document, axes: Collection[str]) -> None:
    """Raises one SpecError for all that is wrong with `needs`, or with a waiver that speaks of its inputs."""
    suites, all_needs = document.data["suites"], needs_of(document.data)
    for name, needs in all_needs.items():
        location = ("suites", name, "needs")
        if needs.suite not in suites:
            document.complain(location, f'there is no suite "{needs.suite}".{suggestion(needs.suite, suites)}')
        elif needs.across and not suites[needs.suite].get("artifacts"):
            advice = f"Name what it saves, as in suites.{needs.suite}.artifacts: [models]."
            document.complain(location, f"suite {needs.suite} has no artifacts to hand on. {advice}")
        for axis in needs.across:
            if axis_name(axis) not in axes:
                document.complain((*location, "across"), f'no cell has the axis "{axis}".{suggestion(axis, axes)}')
    for index, waiver in enumerate(as_list(mapping_at(document.data, "gate").get("waivers"))):
        has_inputs = any(needs.across and waiver.get("suite") in (None, name) for name, needs in all_needs.items())
        if waiver.get("from") and not has_inputs:
            message = "this is for a suite whose `needs` has `across`. To name the cells that fail, write `when`."
            document.complain(("gate", "waivers", index, "from"), message)
    try:
        TopologicalSorter({name: [needs.suite] for name, needs in all_needs.items()}).prepare()
    except CycleError as error:
        cycle = list(reversed(error.args[1]))
        message = f"this is a cycle, so none of its suites could start: {' needs '.join(cycle)}. Remove one `needs`."
        document.complain(("suites", cycle[0], "needs"), message)
    document.raise_problems()
