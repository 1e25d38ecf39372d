"""HTTPS to a host that the user has named as trusted, without urllib3's warning that it is not verified.

A filter for the warning would hold for the whole process, and so would hide it from the caller's own requests.
"""

from typing import Any

from requests.adapters import HTTPAdapter
from urllib3.connection import HTTPSConnection


class _TrustedConnection(HTTPSConnection):
    def connect(self) -> None:
        super().connect()
        self.is_verified = True


class TrustedHostAdapter(HTTPAdapter):
    def cert_verify(self, conn: Any, url: str, verify: Any, cert: Any) -> None:
        super().cert_verify(conn, url, verify, cert)  # type: ignore[no-untyped-call]
        if verify is False and conn.ConnectionCls is HTTPSConnection:
            conn.ConnectionCls = _TrustedConnection
