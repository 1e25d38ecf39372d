"""Image names, as Docker reads them."""

import ipaddress
import re
from dataclasses import dataclass

from orchestrator.errors import UsageError
from orchestrator.support.text import without_logins

DOCKER_HUB = "docker.io"
_COMPONENT = r"[a-z0-9]+(?:(?:\.|_{1,2}|-+)[a-z0-9]+)*"
_HOST = r"(?:[\w.-]+|\[[0-9a-fA-F:]+\])(?::\d+)?"
_REST = re.compile(rf"({_COMPONENT}(?:/{_COMPONENT})*)(?::(\w[\w.-]{{0,127}}))?(?:@(sha256:[0-9a-f]{{64}}))?")


@dataclass(frozen=True)
class ImageName:
    host: str
    repository: str
    version: str = "latest"  # a tag or a digest
    plain_http: bool = False

    @classmethod
    def parse(cls, text: str) -> "ImageName":
        bare = re.sub(r"^https?://", "", text)
        first, slash, rest = bare.partition("/")
        has_host = bool(slash) and bool(re.search(r"[.:]|^localhost$", first))
        match = _REST.fullmatch(rest if has_host else bare)
        if not match or (has_host and not re.fullmatch(_HOST, first)):
            shown = without_logins(f"//{text}".replace("//", "://", 1)).removeprefix("://")
            raise UsageError(
                f'"{shown}" is not an image name. '
                "Write HOST[:PORT]/PATH in lower case; logins come from `docker login`."
            )
        host = first if has_host and first != "index.docker.io" else DOCKER_HUB
        repository = f"library/{match[1]}" if host == DOCKER_HUB and "/" not in match[1] else match[1]
        return cls(host, repository, match[3] or match[2] or "latest", text.startswith("http://"))

    @property
    def name(self) -> str:
        return f"{self.host}/{self.repository}"

    @property
    def is_loopback(self) -> bool:
        host = re.sub(r":\d+$", "", self.host).strip("[]")
        try:
            return ipaddress.ip_address(host).is_loopback
        except ValueError:
            return host == "localhost" or host.endswith(".localhost")
