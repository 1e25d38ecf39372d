"""What a cell must prove before its tests count. Made-up frameworks stand in for devices that no test machine has."""

import platform
import subprocess
import sys

import pytest
from uv import find_uv_bin

from helpers.index import wheel
from helpers.places import Docker
from helpers.project import PYTHON, TRIVIAL
from orchestrator.runner.execution.environment import prefixes_on_path

JAX = """
    import os, types
    def local_devices():
        gpus = [types.SimpleNamespace(platform="gpu", device_kind="Made-up GPU")] * int(os.environ["GPUS"])
        return gpus or [types.SimpleNamespace(platform="cpu", device_kind="cpu")]
    def device_put(value, device):
        if os.environ["KERNELS"] == "broken":
            raise RuntimeError("no kernel image is available")
        return value
    numpy = types.SimpleNamespace(ones=lambda size: [1] * size, dot=lambda a, b: sum(a))
"""
ANY_MACHINE = {"cuda": {"devices": "/dev/null"}}  # a device file that every machine has, so the cell is started


def test_the_cell_records_what_it_is(project, index):
    index.add("fw", "2.10.0")
    project.spec(matrix={"python": PYTHON, "fw": "2.10"}, frameworks="fw", resolve={"index": index.url})
    cell = project.run().cell
    observed = cell["observed"]
    assert (observed["python"], observed["packages"]) == (platform.python_version(), {"fw": "2.10.0"})
    assert (observed["os"], observed["devices"]) == ({"darwin": "macos"}.get(sys.platform, sys.platform), [])
    assert observed["arch"] == platform.machine().replace("aarch64", "arm64")
    assert cell["floating"]["fw"]["version"] == "2.10.0"


def test_an_accelerator_cell_must_see_its_devices_and_compute_on_them(project, index):
    index.add("jax", "1.0.0", files={"jax.py": JAX})
    cases = {"two": (2, "fine"), "one": (1, "fine"), "none": (0, "fine"), "broken": (2, "broken")}
    project.spec(
        matrix={"accelerator": "cuda", "jax": "1.0.0"},
        frameworks={"jax": {"cuda": "jax"}},
        accelerators=ANY_MACHINE,
        resolve={"index": index.url},
        suites={
            name: {"run": "echo ran", "junit": False, "resources": {"gpus": 2}, "env": {"GPUS": n, "KERNELS": kernels}}
            for name, (n, kernels) in cases.items()
        },
    )
    ran = project.run()
    assert [ran.suite(name)["reason"] for name in cases] == [None, *["no-accelerator"] * 3]
    assert "jax sees 1 of the 2 devices" in ran.suite("one")["detail"]
    assert "jax sees only the CPU" in ran.suite("none")["detail"]
    assert "no kernel image is available" in ran.suite("broken")["detail"]
    assert (ran.printed("two"), ran.printed("none")) == (["ran"], [])


def test_a_cpu_cell_that_sees_a_device_is_a_mismatch(project, index):
    index.add("jax", "1.0.0", files={"jax.py": JAX})
    project.spec(requirements="jax", env={"GPUS": 1}, resolve={"index": index.url})
    cell = project.run().cell
    assert (cell["reason"], cell["detail"]) == ("mismatch", "jax sees Made-up GPU in a cpu cell")


def test_a_cpu_cell_imports_a_framework_again_unless_the_tests_own_process_has_cleared_it(project, index):
    torch = """
        import os, types
        print(file=open(os.environ["IMPORTS"], "a"))
        count = lambda: int(os.environ["GPUS"])
        cuda = types.SimpleNamespace(is_available=count, device_count=count, get_device_name=lambda _: "Made-up GPU")
    """
    index.add("torch", "1.0.0+cpu", files={"torch.py": torch})
    project.write("test_imports.py", "def test_it(): import torch")
    project.write("test_idle.py", "def test_it(): pass")
    project.write("test_mocks.py", "import os, torch\ndef test_it(): os.environ['GPUS'] = '1'")
    cases = {"clear": ("imports", 0), "idle": ("idle", 0), "mocks": ("mocks", 0), "sees": ("imports", 1)}
    project.write("test_hides.py", "import os, torch\ndef test_it(): os.environ['GPUS'] = '0'")
    cases |= {"unseen": ("idle", 1), "twice": ("hides.py; pytest test_imports", 1)}
    project.spec(
        requirements=["torch", "pytest"],
        accelerators={"cpu": {"index": index.url}},
        suites={
            name: {"run": f"pytest test_{test}.py", "env": {"GPUS": gpus, "IMPORTS": str(project.home / name)}}
            for name, (test, gpus) in cases.items()
        },
    )
    ran = project.run()
    assert [ran.suite(name)["reason"] for name in cases] == [None, None, None, "mismatch", "mismatch", "mismatch"], ran
    assert [len((project.home / name).read_text()) for name in cases] == [1, 1, 2, 2, 1, 3]


def test_a_cpu_cells_check_must_succeed_whatever_it_prints(project):
    suites = {"works": TRIVIAL, "broken": {**TRIVIAL, "env": {"BROKEN": "1"}}}
    project.spec(accelerators={"cpu": {"check": 'echo avx2; test -z "$BROKEN"'}}, suites=suites)
    ran = project.run()
    assert [ran.suite(name)["reason"] for name in suites] == [None, "mismatch"]
    assert ran.suite("broken")["detail"] == "accelerators.cpu.check failed: exit code 1. avx2"


def test_a_cell_without_a_framework_asks_the_vendors_tool_or_its_check(project):
    tool = project.write("bin/nvidia-smi", '#!/bin/sh\n[ -n "$BROKEN" ] || echo "GPU 0: Made-up GPU (UUID: GPU-1)"')
    tool.chmod(0o755)
    project.spec(
        matrix={"accelerator": ["cuda", "ipu"]},
        accelerators={"ipu": {"check": 'test -z "$BROKEN" && echo Made-up IPU'}},
        suites={"works": TRIVIAL, "broken": {**TRIVIAL, "env": {"BROKEN": "1"}}},
    )
    path = f"{tool.parent}:{project.env['PATH']}"
    ran = project.run("--suite", "works", PATH=path)
    assert [cell["observed"]["devices"] for cell in ran.cells.values()] == [
        [{"seen_by": "nvidia-smi", "name": "Made-up GPU"}],
        [{"seen_by": "check", "name": "Made-up IPU"}],
    ]
    assert ran.code == 0
    assert set(project.run("--suite", "broken", PATH=path).reasons.values()) == {"no-accelerator"}


def test_what_this_back_end_cannot_host_is_not_run_and_gives_no_verdict(project):
    project.spec(matrix=[{"python": [PYTHON, "3.99"]}, {"os": "windows-latest"}, {"accelerator": "tpu"}])
    ran = project.run()
    assert list(ran.reasons.values()) == ["passed", "no-interpreter", "no-platform", "no-device"]
    assert (ran.code, ran.results["verdict"]) == (3, "incomplete")


def test_a_framework_that_the_suite_replaces_or_shadows_is_a_mismatch(project):
    name, data = wheel("six", "9.9", files={"six.py": ""})
    project.write(name, data)
    project.write("test_it.py", "def test_it(): import six")
    install = f"pip install --no-index --disable-pip-version-check {name}"
    suites = {
        "untouched": {"run": "pytest"},
        "in-setup": {"setup": install, "run": "pytest"},
        "before-pytest": {"run": f"{install}; pytest"},
        "without-pytest": {"run": install, "junit": False},
        "shadowed": {"run": "touch six.py; pytest"},
    }
    project.spec(matrix={"six": "1.16.0"}, frameworks="six", requirements="pytest", suites=suites)
    ran = project.run("--jobs", "2")
    assert [ran.suite(name)["reason"] for name in suites] == [None, *["mismatch"] * 4]
    assert "six is 9.9, not 1.16.0" in ran.suite("before-pytest")["detail"]
    assert "the tests imported six from" in ran.suite("shadowed")["detail"]


def test_distributions_that_overwrite_each_other_are_reported(project, index):
    index.add("fw", "1.0.0", files={"fw/__init__.py": "one = 1", "tests/a.py": "one"})
    index.add("twin", "1", files={"fw/__init__.py": "other"})
    index.add("sloppy", "1", files={"tests/a.py": "other"})
    matrix = {"fw": "1.0.0", "beside": ["twin", "sloppy"]}
    project.spec(matrix=matrix, frameworks="fw", requirements="${{ matrix.beside }}", resolve={"index": index.url})
    twin, sloppy = project.run().cells.values()
    assert (twin["reason"], sloppy["reason"]) == ("mismatch", None)
    assert "fw and twin write different contents to fw/__init__.py" in twin["detail"]
    assert "fw and sloppy write different contents to tests/a.py" in sloppy["warnings"][0]


TEST_OF_EXISTING = """
    import os, sys
    def test_it():
        import fw, iniconfig
        assert fw.__version__ == "2.5.1"
        assert iniconfig.__file__.startswith(sys.prefix)
"""


def test_an_interpreter_is_tested_as_it_is(project):
    name, data = wheel("fw", "2.5.1")
    environment = project.home / "existing"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    install = [find_uv_bin(), "pip", "install", "--python", environment, project.write(name, data), "iniconfig==2.0.0"]
    subprocess.run(install, check=True)
    before = sorted(path for path in environment.rglob("*") if "__pycache__" not in path.parts)
    project.write("test_it.py", TEST_OF_EXISTING)
    project.spec(
        matrix=[{"fw": ["2.5", "2.9"]}, {"python": "3.8"}],
        frameworks="fw",
        interpreter=f"{environment}/bin/python",
        requirements="pytest",
        suites={"unit": {"run": "pytest"}},
    )
    ran = project.run()
    assert ran.reasons == {"fw2.5": "passed", "fw2.9": "mismatch", "py3.8": "mismatch"}, ran
    assert ran.cells["fw2.9"]["detail"] == "fw is 2.5.1, not 2.9"
    assert ran.cells["fw2.5"]["observed"]["packages"]["iniconfig"] == "2.0.0"
    assert sorted(path for path in environment.rglob("*") if "__pycache__" not in path.parts) == before


@pytest.mark.parametrize("backend", ["docker", pytest.param("kubernetes", marks=pytest.mark.slow)])
def test_a_prebuilt_image_keeps_its_user_home_environment_and_packages(project, place, registry):
    name, data = wheel("fw", "2.5.1")
    project.write(f"vendor/{name}", data)
    project.write(
        "vendor/Dockerfile",
        f"""
        FROM python:{PYTHON}-slim
        COPY {name} /
        RUN pip install /{name} iniconfig==2.0.0 && useradd --create-home --uid 4321 vendor
        ENV VENDOR=yes
        USER vendor
        ENTRYPOINT ["false"]
        """,
    )
    images, vendor = Docker().client.images, f"{registry}/mlmatrix-test/vendor:1"
    images.build(path=str(project.path / "vendor"), tag=vendor, rm=True)
    images.push(vendor)
    identity = 'assert (os.getuid(), os.environ["HOME"], os.environ["VENDOR"]) == (4321, "/home/vendor", "yes")'
    project.write("test_it.py", f"{TEST_OF_EXISTING}        {identity}")
    project.spec(
        matrix={"python": PYTHON, "fw": ["2.5", "2.9"]},
        frameworks="fw",
        image={"prebuilt": vendor},
        requirements="pytest",
        suites={"unit": {"run": "pytest"}},
    )
    ran = project.run()
    assert list(ran.reasons.values()) == ["passed", "mismatch"], ran
    assert {cell["image"] for cell in ran.cells.values()} == set(images.get(vendor).attrs["RepoDigests"])


def test_the_machines_own_pytest_does_not_stand_in_for_the_cells(project):
    project.write("test_it.py", "def test_it(): pass")
    project.spec(requirements=["iniconfig==1.1.1"], suites={"unit": {"run": "pytest"}})
    ran = project.run(PATH=f"{sys.prefix}/bin:{project.env['PATH']}")
    assert (ran.code, ran.cell["reason"]) == (1, "mismatch"), ran
    assert "add pytest to `requirements`" in ran.cell["detail"]


def test_a_pytest_behind_pyenvs_shim_or_pipxs_link_counts_as_the_machines(tmp_path, monkeypatch):
    home = tmp_path.resolve()
    for folder in ("pyenv/shims", "pyenv/versions/3.12.1", "pipx/pytest/bin", "local/bin"):
        (home / folder).mkdir(parents=True)
    (home / "pipx/pytest/bin/pytest").touch(0o755)
    (home / "local/bin/pytest").symlink_to(home / "pipx/pytest/bin/pytest")
    monkeypatch.setenv("PATH", f"{home}/pyenv/shims:{home}/local/bin")
    assert {f"{home}/pyenv/versions/3.12.1", f"{home}/pipx/pytest"} <= set(prefixes_on_path())
