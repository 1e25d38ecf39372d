"""One repository in an image registry, through the distribution API."""

import base64
import hashlib
import io
import json
import re
import socket
from collections.abc import Callable, Collection
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urljoin, urlsplit

from orchestrator.environments.images.logins import Login, certificates_for, login_for
from orchestrator.environments.images.names import DOCKER_HUB, ImageName
from orchestrator.errors import CellError
from orchestrator.support.files import atomic_file
from orchestrator.support.once import Once
from orchestrator.support.operation import check_stop, interruptible, pause
from orchestrator.support.text import without_logins

if TYPE_CHECKING:
    from requests import Response

DOCKER_MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"
OCI_MANIFEST = "application/vnd.oci.image.manifest.v1+json"
_INDEXES = ("application/vnd.docker.distribution.manifest.list.v2+json", "application/vnd.oci.image.index.v1+json")
_ACCEPT = {"Accept": ", ".join([DOCKER_MANIFEST, OCI_MANIFEST, *_INDEXES])}
_TRANSIENT_STATUSES = (429, 500, 502, 503, 504)
_TIMEOUT = (10, 300)
_PAUSES = (0.3, 1, 3)


def sha256_of(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


class _Upload(io.FileIO):
    """A file whose upload ends when the operation is stopped."""

    def read(self, size: int | None = -1) -> bytes:
        check_stop()
        return super().read(size)


class Repository:
    def __init__(self, name: ImageName, *, push: bool = False) -> None:
        import requests

        self.name = name
        self._scope = f"repository:{name.repository}:{'pull,push' if push else 'pull'}"
        self._session = requests.Session()
        self._session.mount("http://", requests.adapters.HTTPAdapter(pool_maxsize=32))
        self._session.mount("https://", requests.adapters.HTTPAdapter(pool_maxsize=32))
        self._verify, self._session.cert = certificates_for(name.host)
        host = "registry-1.docker.io" if name.host == DOCKER_HUB else name.host
        self._address = f"{host}/v2/{name.repository}/"
        self._authorization = ""
        self._is_plain: bool | None = None  # known once a registry on loopback has answered
        self._once = Once()

    def close(self) -> None:
        self._session.close()

    def manifest(self, version: str) -> tuple[str, dict[str, Any]] | None:
        """Returns the digest and the content of a manifest, or None if there is none."""
        response = self._request("GET", f"manifests/{version}", (200, 404), headers=_ACCEPT)
        if response.status_code == 404:
            return None
        digest = sha256_of(response.content)
        if version.startswith("sha256:") and digest != version:
            raise self._error(f"sent other content for the manifest {version}")
        try:
            return digest, json.loads(response.content)
        except ValueError:
            raise self._error("did not answer as an image registry does. Check its address") from None

    def put_manifest(self, tag: str, manifest: dict[str, Any]) -> str:
        body = json.dumps(manifest, separators=(",", ":")).encode()
        self._request("PUT", f"manifests/{tag}", (201,), body, headers={"Content-Type": manifest["mediaType"]})
        return sha256_of(body)

    def download(self, digest: str, target: Path) -> None:
        import requests

        def receive() -> None:
            seen = hashlib.sha256()
            with self._request("GET", f"blobs/{digest}", (200,), stream=True) as response, atomic_file(target) as sink:
                for chunk in response.iter_content(1 << 20):
                    check_stop()
                    seen.update(chunk)
                    sink.write(chunk)
                if f"sha256:{seen.hexdigest()}" != digest:
                    raise self._error(f"sent other content for the blob {digest}")

        try:
            interruptible(receive)
        except requests.RequestException as error:
            raise self._error(f"broke off a download: {error}") from None

    def ensure_blob(self, digest: str, content: Callable[[], bytes | Path], origin: ImageName | None = None) -> None:
        """Sends a blob unless the repository has it, or can take it from `origin` in the same registry."""

        def send() -> None:
            if self._request("HEAD", f"blobs/{digest}", (200, 404)).status_code == 200:
                return
            mount = {"mount": digest, "from": origin.repository} if origin and origin.host == self.name.host else {}
            started = self._request("POST", "blobs/uploads/", (201, 202, *((401, 403) if mount else ())), params=mount)
            if started.status_code > 400:
                started = self._request("POST", "blobs/uploads/", (202,))
            if started.status_code == 202:
                headers = {"Content-Type": "application/octet-stream"}
                self._request(
                    "PUT", started.headers["Location"], (201,), content(), params={"digest": digest}, headers=headers
                )

        self._once(digest, send)

    def try_push(self) -> None:
        """Begins an upload and gives it up, which proves the login and stores nothing."""
        started = self._request("POST", "blobs/uploads/", (202,))
        self._request("DELETE", started.headers["Location"], range(200, 500))

    def _error(self, text: str) -> CellError:
        return CellError("image", without_logins(f"the registry {self.name.host} {text}."))

    def _request(
        self, method: str, path: str, expected: Collection[int], body: bytes | Path = b"", **options: Any
    ) -> "Response":
        import requests

        pauses, challenges = list(_PAUSES), 2
        while True:
            try:
                response = interruptible(lambda: self._send(method, path, body, options))
                if response.status_code == 401 and challenges:
                    challenges -= 1
                    interruptible(partial(self._authenticate, response.headers.get("WWW-Authenticate", "")))
                    continue
            except requests.exceptions.SSLError as error:
                advice = (
                    f"Put its authority's certificate in ~/.docker/certs.d/{self.name.host}/ca.crt, "
                    "or write http:// if it has no TLS"
                )
                raise self._error(f"failed the TLS handshake ({_root_cause(error)}). {advice}") from None
            except requests.RequestException as error:
                if not pauses:
                    raise self._error(f"cannot be reached ({_root_cause(error)}). Check its address") from None
            else:
                if response.status_code in expected:
                    return response
                if not (_is_transient(response) and pauses):
                    raise self._refusal(response)
            pause(pauses.pop(0))

    def _send(self, method: str, path: str, body: bytes | Path, options: dict[str, Any]) -> "Response":
        is_plain = self.name.plain_http or (self.name.is_loopback and self._lacks_tls())
        home = f"{'http' if is_plain else 'https'}://{self._address}"
        url = urljoin(home, path)

        def authorize(request: Any) -> Any:
            if self._authorization and urlsplit(url).netloc == urlsplit(home).netloc:
                request.headers["Authorization"] = self._authorization
            return request

        with ExitStack() as stack:
            data = stack.enter_context(_Upload(body)) if isinstance(body, Path) else body
            return self._session.request(
                method, url, data=data, auth=authorize, verify=self._verify, timeout=_TIMEOUT, **options
            )

    def _lacks_tls(self) -> bool:
        if self._is_plain is None:
            self._is_plain = _answers_without_tls(self.name.host)
        return bool(self._is_plain)

    def _login(self) -> Login | None:
        return self._once("login", lambda: login_for(self.name.host))

    def _authenticate(self, challenge: str) -> None:
        login = self._login()
        keys = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        if not challenge.lower().startswith("bearer") or "realm" not in keys:
            if login:
                self._authorization = "Basic " + base64.b64encode(f"{login.user}:{login.password}".encode()).decode()
            return
        scopes = list(dict.fromkeys([self._scope, *keys.get("scope", "").split()]))
        query: dict[str, Any] = {"service": keys.get("service"), "scope": scopes}
        options: dict[str, Any] = {"verify": self._verify, "timeout": _TIMEOUT}
        if login and login.identity_token:
            form = {"grant_type": "refresh_token", "refresh_token": login.identity_token, "client_id": "mlmatrix"}
            response = self._session.post(keys["realm"], data={**query, **form}, **options)
        else:
            basic: Any = (login.user.encode(), login.password.encode()) if login else None
            response = self._session.get(keys["realm"], params=query, auth=basic, **options)
        if not response.ok:
            raise self._refusal(response)
        answer = response.json()
        self._authorization = f"Bearer {answer.get('token') or answer.get('access_token')}"

    def _refusal(self, response: "Response") -> CellError:
        if response.status_code in (401, 403):
            state = "refused the login" if self._login() else "needs a login"
            return self._error(
                f"{state} for {self.name.repository} ({response.status_code}). Run `docker login {self.name.host}`"
            )
        return self._error(
            f"answered {response.status_code} for {self.name.repository}: {' '.join(response.text.split())[:300]}"
        )


def _is_transient(response: "Response") -> bool:
    """Whether the same request may succeed when it is sent again.

    While another run uploads the same blob, Distribution rewrites its link, and for that moment does not know it.
    """
    is_race = response.status_code == 400 and re.search("BLOB_UNKNOWN|DIGEST_INVALID", response.text)
    return bool(is_race) or response.status_code in _TRANSIENT_STATUSES


def _answers_without_tls(host: str) -> bool | None:
    """Whether the host speaks plain HTTP, or None where nothing answers.

    It only shakes hands and trusts nothing, so it need not load the authorities.
    """
    import ssl

    context, address = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), urlsplit(f"//{host}")
    try:
        with socket.create_connection((address.hostname, address.port or 443), _TIMEOUT[0]) as connection:
            context.wrap_socket(connection, server_hostname=address.hostname).close()
    except ssl.SSLError as error:
        return "CERTIFICATE" not in str(error)
    except (OSError, ValueError):
        return None
    return False


def _root_cause(error: BaseException) -> str:
    while inner := error.__cause__ or error.__context__:
        error = inner
    return str(error)
