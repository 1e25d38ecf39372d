"""mlmatrix clean"""

import re
import sys
import time
from datetime import datetime
from pathlib import Path

from orchestrator.cli.history import RUNS
from orchestrator.cli.kubectl import places_of
from orchestrator.cli.options import Options
from orchestrator.cli.places import Places
from orchestrator.environments.engine import Engine, EngineError
from orchestrator.errors import ExitCode, MlmatrixError, UsageError
from orchestrator.results.folder import RunFolder
from orchestrator.spec.model import RunKeys
from orchestrator.spec.units import parse_duration
from orchestrator.support.text import counted

_OWN_TAG = re.compile(r"mlmatrix/[^/:]+:[0-9a-f]{20,}")


def clean_run(out: Path, namespace: str | None = None, context: str | None = None) -> ExitCode:
    """The folder and its results stay."""
    folder = RunFolder(out)
    plan = folder.plan()
    with folder.held():
        removed = places_of(plan, namespace, context).backend(plan.backend, rendered=plan.rendered).clean(plan.run)
    print(f"Run {plan.run}: removed {counted(removed, 'leftover')} from the {plan.backend} back end.")
    return ExitCode.PASSED


def clean_all(older_than: str | None) -> ExitCode:
    try:
        cutoff = time.time() - (parse_duration(older_than) if older_than else 0)
    except ValueError as error:
        raise UsageError(f"--older-than: {error}") from None
    code = ExitCode.PASSED
    for plan in sorted(RUNS.glob("*/plan.json")):
        try:
            if not plan.with_name("results.json").exists() and plan.stat().st_mtime < cutoff:  # it was killed
                clean_run(plan.parent)
        except MlmatrixError as error:
            print(f"{plan.parent}: {error}", file=sys.stderr)
            code = ExitCode.NO_VERDICT
    places = Places(Options(), RunKeys())
    try:
        with places.cache.in_use(alone=True):
            print(f"Freed {places.cache.prune(cutoff) / 1e6:,.0f} MB in {places.cache.root}.")
            if engine := places.engine():
                print(f"Removed {counted(_prune_images(engine, cutoff), 'image')} from the engine.")
    except BlockingIOError:
        raise MlmatrixError(
            "a run is using the cache, so neither it nor the images were pruned. Try again once that has ended."
        ) from None
    return code


def _prune_images(engine: Engine, cutoff: float) -> int:
    """By our own tags alone: an image that a user built on one of ours, or tagged, has our label too."""
    removed = 0
    tags = [tag for image in engine.images() for tag in image["RepoTags"] or []]
    for tag in filter(_OWN_TAG.fullmatch, tags):
        tagged = (engine.inspect(tag) or {}).get("Metadata", {}).get("LastTagTime") or "2000-01-01T00:00:00Z"
        try:
            if datetime.fromisoformat(tagged).timestamp() < cutoff:
                engine.remove_image(tag)
                removed += 1
        except EngineError as error:
            print(f"{tag} stays: {error}", file=sys.stderr)
    return removed
