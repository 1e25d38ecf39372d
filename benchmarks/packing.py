"""The memory that it takes to make a layer of a 2 GB wheel."""

import os
import zipfile

from benchmarks.measure import MLMATRIX, measure, testbed

METADATA = {
    "METADATA": "Metadata-Version: 2.1\nName: huge\nVersion: 1\n",
    "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    "RECORD": "",
}


def run(folder):
    (folder / "wheels").mkdir()
    (folder / "project").mkdir()
    with zipfile.ZipFile(folder / "wheels/huge-1-py3-none-any.whl", "w") as wheel:
        with wheel.open("huge/library.so", "w", force_zip64=True) as member:
            for _ in range(200):
                member.write(os.urandom(10_000_000))
        for name, text in METADATA.items():
            wheel.writestr(f"huge-1.dist-info/{name}", text)
    spec = "matrix: {python: 3.11}\nrequirements: ../wheels/huge-1-py3-none-any.whl\nsuites: {unit: {run: pytest}}\n"
    (folder / "project/matrix.yaml").write_text(spec)
    command = [MLMATRIX, "build", f"--registry={testbed('TESTBED_REGISTRY')}"]
    cost = measure(command, folder / "project", MLMATRIX_CACHE_DIR=folder / "cache")
    print(f"  a 2 GB wheel into the registry: {cost.megabytes:.0f} MB of memory, {cost.seconds:.0f} s")
