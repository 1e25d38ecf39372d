"""Stands between mlmatrix and the real API server or engine, for the faults that they will not give on demand."""

import base64
import json
import socket
import threading
from contextlib import suppress

import requests
import yaml

from helpers.index import Handler, serve


class Proxy:
    """`intercept(request)` returns True where it has answered itself. `rewrite(path, line)` returns None to hang up."""

    def __init__(self, cluster, home):
        self.intercept, self.rewrite = lambda request: False, lambda path, line: line
        self.kubeconfig = home / "proxied.yaml"
        config = json.loads(cluster.kubectl("config", "view", "--minify", "--flatten", "-o", "json"))
        target, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
        for key, data in {**target, **user}.items():
            if key.endswith("-data"):
                (home / key).write_bytes(base64.b64decode(data))
        options = {"verify": str(home / "certificate-authority-data"), "stream": True}
        options["headers"] = {"Authorization": f"Bearer {user['token']}"} if "token" in user else {}
        if "client-key-data" in user:
            options["cert"] = (str(home / "client-certificate-data"), str(home / "client-key-data"))
        proxy = self

        class Forward(Handler):
            protocol_version = "HTTP/1.1"

            def send_on(self):
                headers = {**options["headers"], "Content-Type": self.headers["Content-Type"]}
                url = target["server"] + self.path
                return requests.request(self.command, url, data=self.body, **{**options, "headers": headers})

            def answer(self):
                self.body, self.close_connection = self.rfile.read(int(self.headers.get("Content-Length", 0))), True
                if proxy.intercept(self):
                    return
                with suppress(OSError), self.send_on() as response:
                    self.send_response(response.status_code)
                    self.send_header("Transfer-Encoding", "chunked")
                    self.end_headers()
                    for line in filter(None, response.iter_lines(None)):
                        if (line := proxy.rewrite(self.path, line)) is None:
                            return
                        self.wfile.write(b"%x\r\n%s\n\r\n" % (len(line) + 1, line))
                    self.wfile.write(b"0\r\n\r\n")

            do_GET = do_POST = do_DELETE = do_PATCH = answer

        self.server = serve(Forward)
        self.log_in("first")

    def log_in(self, token):
        config = {
            "clusters": [{"name": "proxy", "cluster": {"server": f"http://127.0.0.1:{self.server.server_port}"}}],
            "users": [{"name": "proxy", "user": {"token": token}}],
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy", "user": "proxy"}}],
            "current-context": "proxy",
        }
        self.kubeconfig.write_text(yaml.safe_dump(config))

    def close(self):
        self.server.close()


class Relay:
    """Passes bytes between a Unix socket of its own and the engine's, until it is cut or frozen."""

    def __init__(self, target, path):
        self.target, self.address = target.removeprefix("unix://"), f"unix://{path}"
        self.is_cut, self.flows, self._links = False, threading.Event(), []
        self.flows.set()
        self._listener = socket.create_server(str(path), family=socket.AF_UNIX)
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while near := self._listener.accept()[0]:
                if self.is_cut:
                    near.close()
                    continue
                far = socket.socket(socket.AF_UNIX)
                far.connect(self.target)
                self._links += [near, far]
                for pair in ((near, far), (far, near)):
                    threading.Thread(target=self._carry, args=pair, daemon=True).start()

    def _carry(self, source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                self.flows.wait()
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def cut(self):
        self.is_cut = True
        while self._links:
            with suppress(OSError), self._links.pop() as link:
                link.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.flows.set()
        self.cut()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
