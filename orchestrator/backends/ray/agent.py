"""What runs on a Ray worker. It is sent there by value, so it uses the standard library alone."""

import glob
import http.client
import json
import os
import shutil
import socket
import subprocess
import sys
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from orchestrator.backends.ports import are_free, free_ports

# Outlives an agent that is killed, and then undoes what that had asked of it. It reads until the pipe closes.
_JANITOR = """
import http.client, json, os, shutil, socket, sys, time
if os.fork() == 0:
    os.setsid()
    for kind, *where in reversed([json.loads(line) for line in sys.stdin]):
        if kind == "folder":
            time.sleep(1)
            shutil.rmtree(where[0], ignore_errors=True)
            continue
        connection = http.client.HTTPConnection("localhost")
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.connect(where[0])
        connection.request("DELETE", where[1])
        connection.getresponse()
"""


def _engine_socket() -> str:
    return os.environ.get("DOCKER_HOST", "unix:///var/run/docker.sock").removeprefix("unix://")


def _open(method: str, path: str, body: Any = None, **headers: str) -> http.client.HTTPResponse:
    connection = http.client.HTTPConnection("localhost")
    connection.sock = socket.socket(socket.AF_UNIX)
    connection.sock.connect(_engine_socket())
    named = {name.replace("_", "-"): value for name, value in {"Content_Type": "application/json", **headers}.items()}
    connection.request(method, path, None if body is None else json.dumps(body), named)
    return connection.getresponse()


def _call(method: str, path: str, body: Any = None, **headers: str) -> Any:
    """Raises OSError with the engine's status and words."""
    with _open(method, path, body, **headers) as response:
        answers = [json.loads(line) for line in response.read().splitlines() if line.strip()] or [None]
    last = answers[-1]
    if response.status >= 400 or (isinstance(last, dict) and "errorDetail" in last):
        raise OSError(response.status, (last or {}).get("errorDetail", last or {}).get("message"))
    return last


def survey() -> dict[str, Any]:
    """What a node has. `engine` is None where none answers on a Unix socket."""
    try:
        info = _call("GET", "/info")
    except (OSError, ValueError):
        return {"engine": None, "machine": os.uname().machine}
    return {
        "engine": info["ID"] + info["Name"],
        "machine": info["Architecture"],
        "cpus": info["NCPU"],
        "memory": info["MemTotal"],
    }


def sweep(label: str, prefix: str) -> int:
    """Removes what a run has left on this node."""
    folders = glob.glob(os.path.join(glob.escape(tempfile.gettempdir()), f"{prefix}*"))
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)
    removed, query = len(folders), urlencode({"all": 1, "filters": json.dumps({"label": [label]})})
    for kind, listing in (("containers", "/containers/json"), ("networks", "/networks")):
        with suppress(OSError):
            for each in _call("GET", f"{listing}?{query}"):
                with suppress(OSError):
                    _call("DELETE", f"/{kind}/{each['Id']}?force=1&v=1")
                    removed += 1
    return removed


class Agent:
    """One host of one attempt."""

    def __init__(self, prefix: str) -> None:
        self.home = Path(tempfile.mkdtemp(prefix=prefix)).resolve()
        self.janitor = subprocess.Popen([sys.executable, "-I", "-S", "-c", _JANITOR], stdin=subprocess.PIPE, text=True)
        self.made: list[str] = []
        self.process: subprocess.Popen[bytes] | None = None
        self._undo_later("folder", str(self.home))

    def _undo_later(self, *what: str) -> None:
        assert self.janitor.stdin is not None
        print(json.dumps(what), file=self.janitor.stdin, flush=True)

    def describe(self, device_globs: list[str], paths: list[str]) -> dict[str, Any]:
        import ray

        devices = [path for pattern in device_globs for path in sorted(glob.glob(pattern))]
        groups = {str(path.stat().st_gid) for each in devices for path in (Path(each), *Path(each).glob("*"))}
        return {
            **survey(),
            "home": str(self.home),
            "address": ray.util.get_node_ip_address(),
            "gpus": list(map(str, ray.get_gpu_ids())),
            "devices": devices,
            "device_groups": sorted(groups - {"0"}),
            "missing": [path for path in paths if not os.path.exists(path)],
        }

    def free_ports(self, count: int) -> int:
        return free_ports(count)

    def are_free(self, first: int, count: int) -> bool:
        return are_free(first, count)

    def ensure_image(self, image: str, login: str | None) -> None:
        """Without a `login`, which may be an empty one, nothing is pulled."""
        try:
            _call("GET", f"/images/{quote(image)}/json")
        except OSError:
            if login is None:
                raise
            name = image if {":", "@"} & set(image.rpartition("/")[2]) else f"{image}:latest"
            _call("POST", f"/images/create?{urlencode({'fromImage': name})}", X_Registry_Auth=login)

    def _will_remove(self, path: str) -> None:
        self.made.append(path)
        self._undo_later("engine", _engine_socket(), path)

    def create_network(self, body: dict[str, Any]) -> None:
        self._will_remove(f"/networks/{body['Name']}")
        _call("POST", "/networks/create", body)

    def start_container(self, name: str, body: dict[str, Any]) -> None:
        self._will_remove(f"/containers/{name}?force=1&v=1")
        _call("POST", f"/containers/create?name={name}", body)
        _call("POST", f"/containers/{name}/start")

    def wait_for_container(self, name: str, evidence: str) -> dict[str, Any]:
        """Its state. The evidence is then there to `read`."""
        _call("POST", f"/containers/{name}/wait")
        with _open("GET", f"/containers/{name}/archive?path={evidence}") as tar, (self.home / "out").open("wb") as file:
            shutil.copyfileobj(tar, file)
        return dict(_call("GET", f"/containers/{name}/json")["State"])

    def container_log(self, name: str, lines: int) -> bytes:
        pieces = []
        with _open("GET", f"/containers/{name}/logs?stdout=1&stderr=1&tail={lines}") as frames:
            while frames.status == 200 and (header := frames.read(8)):
                pieces.append(frames.read(int.from_bytes(header[4:], "big")))
        return b"".join(pieces)

    def describe_pythons(self, minor: str, probe: str) -> list[str]:
        """What the probe prints in each Python of this name: Ray's own, and those on PATH, in pyenv and of uv."""
        homes = [os.environ.get("PYENV_ROOT", "~/.pyenv") + "/versions", "~/.local/share/uv/python"]
        folders = [os.path.dirname(sys.executable), *os.get_exec_path()]
        folders += [found for home in homes for found in sorted(glob.glob(os.path.expanduser(f"{home}/*/bin")))]
        paths = {
            os.path.realpath(path): path for folder in folders if (path := shutil.which(f"python{minor}", path=folder))
        }
        commands = ([path, "-I", "-c", probe, "describe"] for path in paths.values())
        return [subprocess.run(command, capture_output=True, text=True).stdout for command in commands]

    def write(self, data: bytes) -> None:
        with (self.home / "in").open("ab") as file:
            file.write(data)

    def start_process(self, command: list[str], env: dict[str, str], inherited: list[str]) -> None:
        """Unpacks what was written, which comes from the driver, and starts the runner."""
        with tarfile.open(self.home / "in") as archive:
            archive.extraction_filter = lambda member, _: member.replace(uid=None, gid=None)  # type: ignore[arg-type]
            archive.extractall(self.home)
        (self.home / "in").unlink()
        own = {name: os.environ[name] for name in inherited if name in os.environ}
        with (self.home / "runner.log").open("wb") as errors:
            self.process = subprocess.Popen(
                [*command, str(os.getpid()), str(self.home)],
                cwd=self.home / "work",
                env={**own, **env},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                start_new_session=True,
            )

    def wait_for_process(self) -> tuple[int, str]:
        """Its exit code and its own errors. The evidence is then there to `read`."""
        assert self.process is not None
        code = self.process.wait()
        with tarfile.open(self.home / "out", "w") as archive:
            archive.add(self.home / "evidence", "evidence")
        return code, (self.home / "runner.log").read_text(errors="replace")

    def read(self, offset: int, size: int) -> bytes:
        with (self.home / "out").open("rb") as file:
            file.seek(offset)
            return file.read(size)

    def close(self) -> None:
        if self.process:
            self.process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(15)
        for path in reversed(self.made):
            with suppress(OSError):
                _call("DELETE", path)
        shutil.rmtree(self.home, ignore_errors=True)
