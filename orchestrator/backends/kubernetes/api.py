"""The one place that talks to the API server: the official client for logins and transport, dicts for the rest."""

import http.client
import json
import math
import os
import re
import threading
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from decimal import Decimal
from pathlib import Path
from typing import Any

from orchestrator import __version__
from orchestrator.backends.protocol import Json
from orchestrator.errors import CellError, Interrupted, MlmatrixError, UsageError
from orchestrator.support.operation import is_stopping

OUTAGE_SECONDS = 120  # for which one call is tried again. A task waits for longer, and says so
_RETRY_SECONDS_WHEN_STOPPING = 10
_TRANSIENT = (401, 429, 500, 502, 503, 504)
_TOKEN_FOLDER = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_STDOUT = b"\x01"
_GROUPS = {"jobs": "/apis/batch/v1", "networkpolicies": "/apis/networking.k8s.io/v1"}


class ApiError(CellError):
    def __init__(self, status: int, message: str, retry_after: int = 0) -> None:
        super().__init__("lost" if status in (0, *_TRANSIENT) else "rejected", message)
        self.status, self.retry_after = status, retry_after

    @property
    def is_transient(self) -> bool:
        return self.status in (0, *_TRANSIENT)


def quantity(text: str) -> Decimal:
    """The value of a quantity such as 500m, 2Gi or 1k. Anything else counts as zero."""
    from kubernetes.utils import parse_quantity

    try:
        return Decimal(parse_quantity(text))
    except ValueError:
        return Decimal(0)


def _load_configuration(context: str | None) -> tuple[Any, str | None, str]:
    """Reads the kubeconfig or the pod's account. Returns the client's configuration, the context and the namespace."""
    import yaml
    from kubernetes import client, config

    configuration = client.Configuration()
    configuration.retries, configuration.connection_pool_maxsize = False, 64
    files = os.environ.get("KUBECONFIG", "~/.kube/config")  # the client would read this only once, as it is imported
    try:
        contexts, current = config.list_kube_config_contexts(files)
        by_name = {entry["name"]: entry for entry in contexts}
        chosen = by_name.get(context) if context else current
        if chosen is None:
            raise UsageError(f'the kubeconfig has no context "{context}". It has: {", ".join(by_name)}.')
        config.load_kube_config(files, context=chosen["name"], client_configuration=configuration, persist_config=False)
        return configuration, chosen["name"], chosen["context"].get("namespace") or "default"
    except (config.ConfigException, yaml.YAMLError, TypeError) as error:
        if context or not (os.environ.get("KUBERNETES_SERVICE_HOST") and (_TOKEN_FOLDER / "token").exists()):
            raise MlmatrixError(
                f"no usable kubeconfig: {error} Set KUBECONFIG, or run in a pod with a service account."
            ) from None
    config.load_incluster_config(client_configuration=configuration)
    return configuration, None, (_TOKEN_FOLDER / "namespace").read_text().strip()


class Api:
    def __init__(self, context: str | None, namespace: str) -> None:
        self._login_lock = threading.Lock()  # the client refreshes tokens without one
        self.has_answered = False
        self._last_outage = -math.inf
        self.context, self.namespace = context, namespace
        self.closed = threading.Event()
        self._client: Any = None
        self._open_streams: set[Callable[[], None]] = set()  # each wakes the thread that reads one

    @classmethod
    def connect(cls, context: str | None, namespace: str | None) -> "Api":
        """Reads the kubeconfig, whose current context and namespace are the defaults. It sends no request."""
        api = cls(context, namespace or "")
        api._log_in()
        return api

    def _log_in(self) -> None:
        from kubernetes import client

        # Both are kept from the first time, since a later `kubectl config use-context` must not move the run.
        configuration, self.context, namespace = _load_configuration(self.context)
        self.namespace = self.namespace or namespace
        renewed = client.ApiClient(configuration)
        renewed.user_agent = f"mlmatrix/{__version__}"
        earlier, self._client = self._client, renewed
        if earlier:
            earlier.close()

    def close(self) -> None:
        """Ends the connections. A call that is under way breaks off, and any later one raises Interrupted."""
        self.closed.set()
        for break_off in list(self._open_streams):
            with suppress(OSError, ValueError, RuntimeError):  # it has just ended by itself
                break_off()
        self._client.close()

    def _check_open(self) -> None:
        if self.closed.is_set():
            raise Interrupted("the connection to the cluster is closed.")

    @contextmanager
    def _until_closed(self, break_off: Callable[[], None]) -> Iterator[None]:
        """Lets `close` break off a stream while another thread reads it."""
        self._open_streams.add(break_off)
        try:
            self._check_open()
            yield
        finally:
            self._open_streams.remove(break_off)

    @property
    def server(self) -> str:
        return str(self._client.configuration.host)

    @property
    def is_recovering(self) -> bool:
        """Whether the API server has just come back. It then denies everything until it has read its roles."""
        return time.monotonic() - self._last_outage < 20

    def path(self, kind: str, name: str = "") -> str:
        return f"{_GROUPS.get(kind, '/api/v1')}/namespaces/{self.namespace}/{kind}/{name}".rstrip("/")

    def call(
        self, method: str, path: str, body: Json | None = None, *, retry_seconds: float = OUTAGE_SECONDS, **query: Any
    ) -> Json:
        """Sends one request, and tries again after a transient error for up to `retry_seconds`."""
        return self._retrying(lambda: self._json_answer(method, path, body, query), retry_seconds)

    def may(self, verb: str, group: str, resource: str) -> bool:
        """Asks whether the login has a permission in the namespace."""
        resource, _, subresource = resource.partition("/")
        attributes = {
            "namespace": self.namespace,
            "verb": verb,
            "group": group,
            "resource": resource,
            "subresource": subresource,
        }
        review = self.call(
            "POST",
            "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
            {"spec": {"resourceAttributes": attributes}},
        )
        return bool(review["status"]["allowed"])

    def _json_answer(self, method: str, path: str, body: Json | None, query: Mapping[str, Any]) -> Json:
        with self._response(method, path, body, query, 70) as response:
            answer = json.loads(response.data)
            if not (isinstance(answer, dict) and "metadata" in answer) and path.startswith("/api"):
                raise ValueError(f"what came is not its answer: {response.data[:100]!r}")
            return dict(answer)

    def lines(self, path: str, quiet_seconds: float, **query: Any) -> Iterator[bytes]:
        """Yields a response's lines as they arrive. The caller decides what to do when the stream breaks."""
        with self._response("GET", path, None, query, quiet_seconds) as response:
            pending = b""
            for chunk in response.stream(1 << 16):
                *whole, pending = (pending + chunk).split(b"\n")
                yield from whole
            if pending:
                yield pending

    def _retrying(self, request: Callable[[], Json], retry_seconds: float) -> Json:
        started, delay = time.monotonic(), 0.25
        while True:
            try:
                return request()
            except ApiError as error:
                is_transient = error.is_transient or (error.status == 403 and self.is_recovering)
                if not is_transient or time.monotonic() - started > self._retry_limit(error, retry_seconds):
                    raise
                self.closed.wait(max(delay, error.retry_after))
                delay = min(delay * 2, 3)

    def _retry_limit(self, error: ApiError, most: float) -> float:
        """The seconds for which a call that has this error is tried again."""
        if not self.has_answered:
            return min(most, 2)  # a wrong address should not take minutes to show
        if is_stopping():
            return min(most, _RETRY_SECONDS_WHEN_STOPPING)
        return min(most, 30) if error.status == 401 else most

    @contextmanager
    def _response(
        self, method: str, path: str, body: Json | None, query: Mapping[str, Any], seconds: float
    ) -> Iterator[Any]:
        import urllib3
        from kubernetes.client import ApiException

        headers = {
            "Accept": "application/json, */*",
            "Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json",
        }
        self._check_open()
        client = self._client
        try:
            with self._login_lock:
                request = client.param_serialize(
                    method, path, None, list(query.items()), headers, body, auth_settings=["BearerToken"]
                )
            response = client.call_api(*request, _request_timeout=(10, seconds)).response
            try:
                if response.status >= 400:
                    raise self._refusal(response, client)
                self.has_answered = True
                with self._until_closed(response.shutdown):
                    yield response
            finally:
                response.close()
                response.release_conn()
        except (urllib3.exceptions.HTTPError, http.client.HTTPException, ApiException, OSError, ValueError) as error:
            self._last_outage = time.monotonic()
            cause = re.sub(r"<[\w.]+ object at \w+>[:,] ", "", str(error))  # which differs at each try
            raise ApiError(0, f"the API server at {self.server} does not answer: {cause}") from None

    def _refusal(self, response: Any, client: Any) -> ApiError:
        text = response.data.decode(errors="replace")
        try:
            text = str(json.loads(text)["message"])
        except (ValueError, LookupError, TypeError):
            text = f"{response.status} {text[:300]}"
        if response.status == 401:  # the token has expired, and the kubeconfig or its plugin may have a new one
            text = f"the API server at {self.server} refuses the login ({text}). Log in to the cluster again."
            self._renew_login(client)
        elif response.status not in _TRANSIENT:
            self.has_answered = True
        wait = response.headers.get("Retry-After", "")
        return ApiError(response.status, text, min(int(wait), 30) if wait.isdigit() else 0)

    def _renew_login(self, refused: Any) -> None:
        with self._login_lock, suppress(MlmatrixError, OSError):  # a tool may be writing the kubeconfig
            if refused is self._client:
                self._log_in()

    def execute(self, pod: str, container: str, command: list[str]) -> Generator[bytes, None, None]:
        """Runs a command in a pod, and yields its output. Its input stays open until the caller stops reading.

        The client's own reading loop takes minutes for 200 MB, so this reads the WebSocket's frames itself.
        """
        import websocket
        from kubernetes.stream import ws_client

        query = [
            ("container", container),
            ("stdin", "true"),
            ("stdout", "true"),
            *(("command", word) for word in command),
        ]
        try:
            with self._login_lock:
                _, url, headers, *_ = self._client.param_serialize(
                    "GET", self.path("pods", f"{pod}/exec"), None, query, {}, auth_settings=["BearerToken"]
                )
            socket = ws_client.create_websocket(
                self._client.configuration, url.replace("http", "ws", 1), headers=headers
            )
            with closing(socket), self._until_closed(socket.abort):
                socket.settimeout(120)
                while (frame := socket.recv_data()[1])[:1] == _STDOUT or len(frame) == 1:
                    yield frame[1:]
        except (websocket.WebSocketException, OSError, ValueError) as error:
            status = getattr(error, "status_code", 0)
            if status == 401:
                self._renew_login(self._client)
            cause = "the login may not use pods/exec" if status == 403 else str(error).partition(" -+-+- ")[0]
            raise ApiError(status, f"exec in the pod failed: {cause}") from None
