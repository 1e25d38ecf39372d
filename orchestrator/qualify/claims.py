"""gate.support-claims: what the project's metadata promises must each have a cell that passed."""

from collections.abc import Iterator, Sequence

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from orchestrator.qualify.dossier import Standing, Violation
from orchestrator.resolve.projects import Metadata, lower_bound
from orchestrator.runner.judging.proof import framework_of
from orchestrator.spec.versions import parse_version


def check_claims(project: Metadata | None, standings: Sequence[Standing]) -> Iterator[Violation]:
    if project is None:
        yield Violation(
            "support-claims", "there is no project whose claims could be read", "Set `project`, or drop the rule."
        )
        return
    passed = [
        task.observed for each in standings if each.is_cleared for _, task in each.tasks.values() if task.observed
    ]
    for minor in project.claimed_pythons:
        if not any(seen["python"].startswith(f"{minor}.") for seen in passed):
            detail = f"{project.name} claims Python {minor}, and no cell passed on it"
            yield Violation("support-claims", detail, "Add it to the python axis, or drop the claim.")

    frameworks = {framework_of(name) or name for each in standings if each.record for name in each.record.frameworks}
    requirements = [(canonicalize_name(each.name), each) for each in map(Requirement, project.requires)]
    for name, bound in dict.fromkeys((name, lower_bound(each.specifier)) for name, each in requirements):
        family = framework_of(name) or name
        versions = (
            v for seen in passed for each, v in seen["packages"].items() if (framework_of(each) or each) == family
        )
        if bound and (family in frameworks or framework_of(name)) and not any(_is_at(bound, each) for each in versions):
            detail = f"{project.name} claims {name}>={bound}, and no cell passed with {name} {bound}"
            yield Violation("support-claims", detail, f"Add {bound} to its axis, or raise the bound.")


def _is_at(bound: Version, text: str) -> bool:
    """Any patch of 2.2 stands for >=2.2. Only 2.2.1 stands for >=2.2.1."""
    version, floor = parse_version(text), (*bound.release, 0)[: max(2, len(bound.release))]
    return version is not None and (*version.release, 0, 0)[: len(floor)] == floor
