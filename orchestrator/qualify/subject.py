"""A cell's subject: digests of what it tests, apart from its lock. `qualify` compares a run's with today's."""

from orchestrator.environments.packages.contents import Contents
from orchestrator.resolve.locker import Locked
from orchestrator.results.model import OTHER_PROJECT
from orchestrator.support.files import digest_of


def subject_of(locked: Locked, contents: Contents) -> dict[str, str]:
    """Returns the digests by name. Shards and resources are left out, since they do not change what is tested."""
    settings, sources = locked.settings, contents.source_digests(locked)
    has_artifact = bool(artifact_name(locked, contents))
    subject = {
        "artifact": sources[0] if has_artifact else "",
        "the local requirements": digest_of(sources[1:] if has_artifact else sources),
        "files": contents.files(locked).digest,
        "image": digest_of(settings.keys.image.model_dump(exclude_defaults=True), settings.root.interpreter),
        "files.unshipped": digest_of(sorted(settings.root.files.unshipped)),
        "the device check": digest_of(settings.check and settings.check.words, settings.on_device),
    }
    if locked.request.has_other_project:
        subject[OTHER_PROJECT] = digest_of(locked.request.project_name)
    for suite in settings.suites:
        keys = suite.keys.model_dump(
            exclude={"shards": True, "when": True, "resources": {"cpu", "memory", "shm", "disk"}},
            exclude_defaults=True,
        )
        subject[f"suite {suite.name}"] = digest_of({key: value for key, value in keys.items() if value != {}})
    return subject


def artifact_name(locked: Locked, contents: Contents) -> str | None:
    """The name of the wheel or the sdist, or the project's name where it was built from its folder."""
    for local in contents.locals_of(locked):
        if local.metadata.name == locked.request.project:
            return local.path.name if local.path.is_file() else f"{local.metadata.name} (source)"
    return None
