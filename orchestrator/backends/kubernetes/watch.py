"""One watch on the run's pods, which every waiting task reads from."""

import json
import threading
import time
from contextlib import suppress
from operator import is_not
from weakref import WeakValueDictionary

from orchestrator.backends.kubernetes.api import Api, ApiError
from orchestrator.backends.kubernetes.manifests import ATTEMPT_LABEL, RANK_ANNOTATION, RUN_LABEL
from orchestrator.backends.kubernetes.pods import is_deleted
from orchestrator.backends.protocol import Json
from orchestrator.backends.waiting import outage_notice
from orchestrator.errors import CellError, MlmatrixError
from orchestrator.support.operation import POLL_SECONDS, check_stop, start_thread

_WATCH_SECONDS = 300
_QUIET_SECONDS = 90  # a healthy watch has a bookmark each minute
_RELIST_SECONDS = 8  # for which the pods still count as current once a watch has ended
_LONGEST_PAUSE = 3
_END_SECONDS = 2  # for which `join` waits. A request that has had no answer yet cannot be broken off
_REFUSED_SECONDS = 30  # for which the login may be refused before the run ends


class LoginRefused(MlmatrixError):
    """Ends the run and no task, so that --resume or `collect` adopts the Jobs."""

    def __init__(self, error: ApiError) -> None:
        super().__init__(
            f"{str(error).rstrip('.')}. The Jobs go on. Once `mlmatrix doctor` passes, "
            "carry on with `mlmatrix run --resume`, or with `mlmatrix collect` after `render`."
        )


def _key(pod: Json) -> tuple[str, str]:
    """The pod's attempt and rank."""
    metadata = pod["metadata"]
    return metadata["labels"].get(ATTEMPT_LABEL, ""), metadata.get("annotations", {}).get(RANK_ANNOTATION, "0")


def _uid(pod: Json) -> str:
    return str(pod["metadata"]["uid"])


def _essentials(pod: Json) -> Json:
    """The parts of a pod that tasks read. Raises an error for a malformed one, so that it never reaches them."""
    metadata = {**pod["metadata"], "managedFields": None}
    if not (metadata["uid"] and metadata["name"] and pod["spec"]["containers"] and pod["status"]["phase"]):
        raise ValueError("a pod lacks its name, containers or phase")
    return {"metadata": metadata, "spec": pod["spec"], "status": pod["status"]}


class PodWatch:
    """The latest state of each of a run's pods. `deleted` is a key of our own in each."""

    def __init__(self, api: Api, run: str) -> None:
        self.api, self._selector = api, f"{RUN_LABEL}={run}"
        self._lock = threading.RLock()
        self._listed = threading.Condition(self._lock)
        # By attempt, or each of a pod's events would wake a hundred tasks. One lasts while a task waits on it.
        self._changed: WeakValueDictionary[str, threading.Condition] = WeakValueDictionary()
        self._pods: dict[tuple[str, str], Json] = {}  # a pod that is gone stays, marked as deleted
        self._released: set[str] = set()  # the attempts whose pods nobody will ask for
        self._dismissed: set[str] = set()  # the uids of pods that their Job will replace
        self._current_until = time.monotonic()
        self._has_listed = False
        self._error: Exception | None = None  # of the last listing
        self._refused_since: float | None = None
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        """Follows the run's pods until the Api is closed. Returns once they are listed, or that has failed."""
        self._thread = start_thread(self._follow)
        give_up = time.monotonic() + _RELIST_SECONDS
        with self._lock:
            while not (self._has_listed or self._error) and time.monotonic() < give_up:
                self._listed.wait(POLL_SECONDS)
                check_stop()

    def join(self) -> None:
        """Waits for the watch to end, once the Api is closed."""
        if self._thread:
            self._thread.join(_END_SECONDS)

    @property
    def is_current(self) -> bool:
        """Whether the pods' states are up to date. While they are not, no time limit may run."""
        return time.monotonic() < self._current_until

    def outage(self) -> str | None:
        """What to tell the user while the pods are not current. Raises an error if waiting cannot help."""
        if self.is_current:
            return None
        error, refused_since = self._error, self._refused_since
        if isinstance(error, ApiError):
            if error.status == 403 and not self._has_listed and not self.api.is_recovering:
                raise CellError("rejected", f"{error}. `mlmatrix doctor` checks each permission.")
            if refused_since and time.monotonic() > refused_since + _REFUSED_SECONDS:
                raise LoginRefused(error)
            if not self.api.has_answered and time.monotonic() > self._current_until + _RELIST_SECONDS:
                raise MlmatrixError(f"{str(error).rstrip('.')}. Check the kubeconfig's context, and try again.")
        cause = f"an answer cannot be read ({error!r})" if error and not isinstance(error, ApiError) else error
        return outage_notice("the cluster", self._current_until, str(cause or ""))

    def next(self, attempt: str, seen: list[Json | None], seconds: float) -> list[Json | None]:
        """Returns the attempt's pods by rank, as soon as they differ from `seen` or the time is up."""

        def current() -> list[Json | None]:
            return [self._pods.get((attempt, str(rank))) for rank in range(len(seen))]

        with self._lock:
            changed = self._changed.setdefault(attempt, threading.Condition(self._lock))
            changed.wait_for(lambda: any(map(is_not, current(), seen)), seconds)
            return current()

    def latest(self, pod: Json) -> Json:
        """The pod as it is now. One that has been replaced counts as deleted."""
        with self._lock:
            known = self._pods.get(_key(pod))
        return known if known and _uid(known) == _uid(pod) else {**pod, "deleted": True}

    def dismiss(self, pod: Json) -> None:
        """Forgets a pod, so that its attempt waits for the one that comes in its place."""
        with self._lock:
            self._dismissed.add(_uid(pod))
            if (known := self._pods.get(_key(pod))) and _uid(known) == _uid(pod):
                del self._pods[_key(pod)]

    def all(self) -> list[Json]:
        with self._lock:
            return list(self._pods.values())

    def release(self, attempt: str) -> None:
        """Lets the attempt's pods be forgotten once they are gone, so that a large run does not pile them up."""
        with self._lock:
            self._released.add(attempt)

    def _note(self, pod: Json, *, deleted: bool = False) -> None:
        key = _key(pod)
        with self._lock:
            known = self._pods.get(key)
            is_going = deleted or "deletionTimestamp" in pod["metadata"]
            is_replaced = is_going and known is not None and _uid(known) != _uid(pod) and not is_deleted(known)
            if is_replaced or _uid(pod) in self._dismissed:
                return
            if deleted and key[0] in self._released:
                self._pods.pop(key, None)
            else:
                self._pods[key] = {**_essentials(pod), "deleted": deleted}
            if changed := self._changed.get(key[0]):
                changed.notify_all()

    def _follow(self) -> None:
        """Lists and watches in turn, whatever goes wrong. Where no watch works, that amounts to polling."""
        pause = 0.1
        while not self.api.closed.is_set():
            began = time.monotonic()
            try:
                version = self._list()
            except Exception as error:
                self._note_failure(error)
            else:
                with suppress(Exception):  # the next listing makes up for it, or says what is wrong
                    self._stream(version)
                self._current_until = min(self._current_until, time.monotonic() + _RELIST_SECONDS)
            pause = 0.2 if time.monotonic() - began > _QUIET_SECONDS else min(pause * 2, _LONGEST_PAUSE)
            self.api.closed.wait(max(pause, self._error.retry_after if isinstance(self._error, ApiError) else 0))

    def _note_failure(self, error: Exception) -> None:
        is_refusal = isinstance(error, ApiError) and error.status in (401, 403)
        self._refused_since = (self._refused_since or time.monotonic()) if is_refusal else None
        self._error, self._current_until = error, min(self._current_until, time.monotonic())

    def _list(self) -> str:
        listing = self.api.call("GET", self.api.path("pods"), labelSelector=self._selector, retry_seconds=0)
        present = {pod["metadata"]["uid"] for pod in listing["items"]}
        with self._lock:
            for pod in self.all():
                if pod["metadata"]["uid"] not in present:
                    self._note(pod, deleted=True)
            for pod in listing["items"]:
                self._note(pod)
            self._note_contact()
            self._has_listed, self._error, self._refused_since = True, None, None
            self._listed.notify_all()
        return str(listing["metadata"]["resourceVersion"])

    def _note_contact(self) -> None:
        self._current_until = time.monotonic() + _QUIET_SECONDS + _RELIST_SECONDS

    def _stream(self, version: str) -> None:
        query = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "timeoutSeconds": _WATCH_SECONDS,
            "resourceVersion": version,
        }
        for line in self.api.lines(self.api.path("pods"), _QUIET_SECONDS, labelSelector=self._selector, **query):
            event = json.loads(line)
            if event["type"] == "ERROR":
                return
            if event["type"] != "BOOKMARK":
                self._note(event["object"], deleted=event["type"] == "DELETED")
            self._note_contact()
