"""One watch on the run's pods, which every waiting task reads from."""

import json
import threading
import time
from operator import is_not

from orchestrator.backends.kubernetes.api import Api, ApiError
from orchestrator.backends.kubernetes.manifests import ATTEMPT_LABEL, RANK_ANNOTATION, RUN_LABEL
from orchestrator.backends.protocol import Json

_WATCH_SECONDS = 300


def _key(pod: Json) -> tuple[str, int]:
    metadata = pod["metadata"]
    return metadata["labels"].get(ATTEMPT_LABEL, ""), int(metadata.get("annotations", {}).get(RANK_ANNOTATION, 0))


class Pods:
    """The latest state of each of a run's pods. `deleted` is a key of our own in each."""

    def __init__(self, api: Api, run: str) -> None:
        self.api, self._selector = api, f"{RUN_LABEL}={run}"
        self._changed = threading.Condition()
        self._pods: dict[tuple[str, int], Json] = {}  # a pod that is gone stays, marked as deleted
        self._failure: ApiError | None = None
        self.is_current = True  # False while the API server is away, when no clock may run

    @classmethod
    def watching(cls, api: Api, run: str) -> "Pods":
        """Lists the run's pods, and follows them until this process ends."""
        pods = cls(api, run)
        threading.Thread(target=pods._follow, args=[pods._list()], daemon=True).start()
        return pods

    def next(self, attempt: str, seen: list[Json | None], seconds: float) -> list[Json | None]:
        """The attempt's pods by rank, as soon as they differ from `seen` or the time is up."""

        def current() -> list[Json | None]:
            return [self._pods.get((attempt, rank)) for rank in range(len(seen))]

        with self._changed:
            self._changed.wait_for(lambda: self._failure or any(map(is_not, current(), seen)), seconds)
            if self._failure:
                raise self._failure
            return current()

    def latest(self, pod: Json) -> Json:
        with self._changed:
            return self._pods[_key(pod)]

    def all(self) -> list[Json]:
        with self._changed:
            return list(self._pods.values())

    def _note(self, pod: Json, *, deleted: bool = False) -> None:
        with self._changed:
            self._pods[_key(pod)] = {**pod, "deleted": deleted}
            self._changed.notify_all()

    def _list(self) -> str:
        listing = self.api.call("GET", self.api.path("pods"), labelSelector=self._selector)
        present = {pod["metadata"]["uid"] for pod in listing["items"]}
        for pod in self.all():
            if pod["metadata"]["uid"] not in present:
                self._note(pod, deleted=True)
        for pod in listing["items"]:
            self._note(pod)
        self.is_current = True
        return str(listing["metadata"]["resourceVersion"])

    def _follow(self, version: str | None) -> None:
        """After any break but a clean end it lists again, which also answers a 410."""
        try:
            while True:
                version = self._stream(version or self._list())
        except ApiError as error:
            with self._changed:
                self._failure = error
                self._changed.notify_all()

    def _stream(self, version: str) -> str | None:
        query = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "timeoutSeconds": _WATCH_SECONDS,
            "resourceVersion": version,
        }
        try:
            for line in self.api.lines(
                self.api.path("pods"), _WATCH_SECONDS + 30, labelSelector=self._selector, **query
            ):
                event = json.loads(line)
                if event["type"] == "ERROR":
                    return None
                version = event["object"]["metadata"]["resourceVersion"]
                if event["type"] != "BOOKMARK":
                    self._note(event["object"], deleted=event["type"] == "DELETED")
            return version
        except (ApiError, ValueError) as error:
            if isinstance(error, ApiError) and error.status == 403 and not self.api.is_recovering:
                raise
            self.is_current = False
            return None
        finally:
            time.sleep(0.2)  # a server that ends each watch at once must not be hammered
