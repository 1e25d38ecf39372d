"""The peer for images: a Dockerfile for each cell, with uv and a cache mount that all cells share."""

import os
import secrets
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

from uv import find_uv_bin

from benchmarks.measure import measure

DOCKER = "/usr/bin/docker"  # the one with BuildKit
# The mark makes BuildKit's cache cold, and shows afterwards which of its records are this benchmark's.
INSTALL = """RUN --mount=type=cache,id={mark},target=/{mark} --mount=type=bind,source=uv,target=/uv \\
    /uv pip install --cache-dir=/{mark} --system --system-certs --compile-bytecode --link-mode=copy {requirements}"""


class Dockerfiles:
    def __init__(self, folder, repository, cells, env):
        """Each cell has its Python, and the requirements of each step that installs. The tests are in `project`."""
        self.folder, self.repository, self.mark = folder, repository, f"uv-{secrets.token_hex(4)}"
        self.images = {cell: f"{repository}:{cell}" for cell in cells}
        shutil.copy(find_uv_bin(), folder / "uv")
        for cell, (python, steps) in cells.items():
            lines = [
                f"FROM python:{python}-slim",
                *(INSTALL.format(mark=self.mark, requirements=" ".join(step)) for step in steps),
                *(f"ENV {name}={value}" for name, value in env.items()),
                "WORKDIR /work",
                "COPY project/test_*.py ./",
            ]
            (folder / f"{cell}.Dockerfile").write_text("\n".join(lines))

    def build_and_push(self):
        """Returns the seconds that all take, with as many at once as there are cores."""
        started = time.perf_counter()
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(self._build_and_push, self.images))
        return time.perf_counter() - started

    def _build_and_push(self, cell):
        image = self.images[cell]
        measure([DOCKER, "build", "-f", f"{cell}.Dockerfile", "-t", image, "."], self.folder, DOCKER_BUILDKIT=1)
        measure([DOCKER, "push", image])
