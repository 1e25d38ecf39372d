"""What a cell tests, apart from its lock: the part of a run's identity that `qualify` holds against the spec."""

from orchestrator.environments.packages.contents import Contents
from orchestrator.resolve.locker import Locked
from orchestrator.support.files import digest_of


def subject_of(locked: Locked, contents: Contents) -> dict[str, str]:
    """Digests by name. How a suite is spread over machines is no part of it."""
    settings, sources = locked.settings, contents.source_digests(locked)
    subject = {
        "artifact": sources[0] if artifact_name(locked, contents) else "",
        "the local requirements": digest_of(sources[bool(artifact_name(locked, contents)) :]),
        "files": contents.files(locked).digest,
        "image": digest_of(settings.keys.image.model_dump(exclude_defaults=True), settings.root.interpreter),
        "the device check": digest_of(settings.check and settings.check.words, settings.on_device),
    }
    for suite in settings.suites:
        keys = suite.keys.model_dump(
            exclude={"shards": True, "when": True, "resources": {"cpu", "memory", "shm"}}, exclude_defaults=True
        )
        subject[f"suite {suite.name}"] = digest_of({key: value for key, value in keys.items() if value != {}})
    return subject


def artifact_name(locked: Locked, contents: Contents) -> str | None:
    """The wheel's file name, or the project's name where it was built from its folder."""
    project = next((each for each in contents.locals_of(locked) if each.metadata.name == locked.request.project), None)
    if project is None:
        return None
    return project.path.name if project.path.is_file() else f"{project.metadata.name} (source)"
