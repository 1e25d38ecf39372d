"""What goes into an image, and how little is made again."""

import hashlib
import secrets
from itertools import takewhile

import pytest

from helpers.images import build, config_of, content_of, layers_of
from helpers.index import wheel
from helpers.project import PYTHON


@pytest.fixture
def spec(project, index, engine):
    index.add("fw", "1.0.0", "2.0.0")
    index.add("tool", "1", scripts="tool = tool:main", files={"tool/__init__.py": "def main(): print('tool ran')"})

    def write(**keys):
        defaults = {"matrix": {"fw": "1.0.0"}, "frameworks": "fw", "requirements": "tool"}
        project.spec(name=f"test-{secrets.token_hex(4)}", **{**defaults, "resolve": {"index": index.url}, **keys})

    return write


def script(text):
    return {"unit": {"run": text, "junit": False}}


def test_cells_share_the_layers_of_the_wheels_that_they_share(project, spec, registry):
    spec(matrix={"python": ["3.11", "3.12"], "fw": ["1.0.0", "2.0.0"]})
    images = build(project, "--registry", registry)
    old, new, other_python = (
        set(layers_of(images[cell])) for cell in ("py3.11-fw1.0.0", "py3.11-fw2.0.0", "py3.12-fw1.0.0")
    )
    assert len(new - old) == 2  # fw, and its bytecode
    shared = b"".join(content_of(images["py3.11-fw1.0.0"], layer)[: 1 << 16] for layer in old & other_python)
    assert b"site-packages/fw/__init__.py" in shared
    assert b"site-packages/tool/__init__.py" in shared


def test_releases_with_the_same_cuda_libraries_have_those_as_their_first_layers(project, spec, index, registry):
    index.add("nvidia-small", "1", files={"nvidia/lib.so": "smaller than the framework"})
    index.add("big", "1", "2", files={"big/data": "x" * 10_000})
    spec(matrix={"big": ["1", "2"]}, frameworks="big", requirements="nvidia-small")
    old, new = build(project, "--registry", registry).values()
    common = [
        one for one, _ in takewhile(lambda pair: len(set(pair)) == 1, zip(layers_of(old), layers_of(new), strict=True))
    ]
    assert any(b"nvidia/lib.so" in content_of(old, layer) for layer in common[-2:])


def test_a_large_file_that_the_wheels_for_two_pythons_both_have_is_one_layer(project, spec, index, registry):
    for python in ("cp311", "cp312"):
        index.add("heavy", "1", tag=f"{python}-none-any", files={"heavy/lib.so": "x" * (64 << 20), "heavy/own": python})
    show = script('cd "$VIRTUAL_ENV"/lib/python3/site-packages/heavy; wc -c <lib.so; cat own')
    spec(matrix={"python": ["3.11", "3.12"], "heavy": "1"}, frameworks="heavy", requirements=[], suites=show)
    one, other = build(project, "--registry", registry).values()
    shared = set(layers_of(one)[-6:]) & set(layers_of(other))
    assert any(b"heavy/lib.so" in content_of(one, layer) for layer in shared)
    assert project.run("--cell", "py3.11-heavy1").printed("unit") == [str(64 << 20), "cp311"]


def test_the_same_input_gives_the_same_image_from_an_empty_cache(project, spec, registry):
    spec()
    digests = [
        next(iter(build(project, "--registry", f"{registry}/{name}", **env).values())).partition("@")[2]
        for name, env in {"one": {}, "other": {"MLMATRIX_CACHE_DIR": str(project.home / "cache")}}.items()
    ]
    assert digests[0] == digests[1]


def test_a_change_to_the_source_rebuilds_no_dependency_and_needs_no_index(project, spec, index, registry):
    spec()
    project.write("test_it.py", "one")
    assert project.cli("lock").code == 0
    (before,) = build(project, "--registry", registry).values()
    project.write("test_it.py", "other")
    index.status = 500
    index.requests.clear()
    (after,) = build(project, "--registry", registry).values()
    assert layers_of(before)[:-1] == layers_of(after)[:-1]
    assert layers_of(before)[-1] != layers_of(after)[-1]
    assert (project.run().code, index.requests) == (0, [])


def test_a_wheel_that_differs_from_the_lock_is_refused(project, spec, index):
    name, data = wheel("swapped", "1", files={"swapped.py": f"'{secrets.token_hex()}'"})
    index.add_file("swapped", name, data)
    spec(requirements="swapped")
    assert project.cli("lock").code == 0
    index.files[name] = wheel("swapped", "1", files={"swapped.py": "other"})[1]
    index.pages["swapped"][0]["hashes"]["sha256"] = hashlib.sha256(index.files[name]).hexdigest()
    ran = project.run()
    assert (ran.code, ran.cell["reason"]) == (1, "install")
    assert "does not have the hash in the lock" in ran.cell["detail"]


def test_an_image_has_a_numeric_user_who_can_write_and_run_scripts(project, spec, engine):
    spec()
    (image,) = build(project).values()
    command = ["sh", "-ec", "touch ~/file file; id -u; whoami; tool; find /mlmatrix/env -name '__init__*.pyc' | wc -l"]
    assert engine.client.images.get(image).attrs["Config"]["User"] == "1000:1000"
    assert engine.client.containers.run(image, command, remove=True).split(b"\n")[:4] == [
        *(b"1000", b"mlmatrix", b"tool ran", b"2")
    ]


def test_the_indexs_login_reaches_no_layer_lock_or_log(project, spec, index, registry):
    password = secrets.token_hex()
    index.login = f"ci:{password}"
    index.add("private", "1", files={"private.py": f"'{secrets.token_hex()}'"})
    spec(requirements="private", resolve={"index": index.url.replace("//", f"//{index.login}@")})
    locked, ran = project.cli("lock"), project.run("--registry", registry)
    assert ran.code == 0, ran
    image = ran.cell["image"]
    files = [project.path / "matrix.lock", *(path for path in ran.out.rglob("*") if path.is_file())]
    texts = [repr(locked), repr(ran), config_of(image), *(path.read_text() for path in files)]
    assert password not in "".join(texts)
    assert all(password.encode() not in content_of(image, layer) for layer in layers_of(image)[-8:])


@pytest.mark.slow
def test_more_wheels_than_an_engine_has_layers(project, spec, index, registry):
    names = [f"small{number}" for number in range(70)]
    for name in names:
        index.add(name, "1")
    spec(requirements=names, suites=script(f"python -c 'import {', '.join(names)}'"))
    ran = project.run("--registry", registry)
    assert ran.code == 0, ran
    assert len(layers_of(ran.cell["image"])) < 125


@pytest.mark.slow
def test_without_an_engine_the_base_comes_straight_from_its_registry(new_project, project, spec, registry, engine):
    spec(image={"base": f"{registry}/library/python:{PYTHON}-slim"})
    no_engine = {"DOCKER_HOST": new_project().env["DOCKER_HOST"], "MLMATRIX_CACHE_DIR": str(project.home / "cache")}
    (image,) = build(project, "--registry", registry, **no_engine).values()
    assert engine.client.containers.run(image, ["tool"], remove=True) == b"tool ran\n"

    spec(image={"base": f"{registry}/library/python:{PYTHON}-slim", "apt": "jq"})
    ran = project.cli("build", "--registry", registry, **no_engine)
    assert ran.code == 3
    assert "image.apt needs a Docker engine" in ran.stderr


def test_apt_and_a_dockerfile_add_to_the_base(project, spec):
    project.write("ci/Dockerfile", "ARG PYTHON_VERSION\nFROM python:${PYTHON_VERSION}-slim\nCOPY note /note\n")
    project.write("ci/note", '{"from": "dockerfile"}')
    spec(image={"dockerfile": "ci/Dockerfile", "apt": "jq", "user": "4321"}, suites=script("jq -r .from /note; id -u"))
    assert project.run().printed("unit") == ["dockerfile", "4321"]


@pytest.mark.slow
def test_the_cuda_dockerfile_puts_the_cells_python_on_another_base(project, spec, engine):
    """NVIDIA's image is gigabytes, so Debian's stands in for it."""
    engine.client.images.get(f"python:{PYTHON}-slim").tag("python", f"{PYTHON}-slim-bookworm")
    spec(image={"dockerfile": "cuda", "base": "debian:bookworm-slim"}, suites=script("tool; python -c 'import ssl'"))
    ran = project.run()
    assert (ran.code, ran.printed("unit")) == (0, ["tool ran"]), ran


@pytest.mark.parametrize(
    ("image", "reason", "detail"),
    [
        ({"base": "{registry}/absent:1"}, "image", "could not pull"),
        ({"base": "python:3.10-slim"}, "mismatch", "the base image has Python 3.10"),
        ({"base": "debian:bookworm-slim"}, "no-interpreter", "has no Python 3.7 or newer"),
        ({"dockerfile": "broken"}, "image", "no such thing"),
    ],
)
def test_a_base_that_cannot_be_used_says_why(project, spec, registry, image, reason, detail):
    project.write("broken/Dockerfile", "FROM debian:bookworm-slim\nRUN echo no such thing; false\n")
    spec(image={key: value.format(registry=registry) for key, value in image.items()})
    cell = project.run().cell
    assert cell["reason"] == reason
    assert detail in cell["detail"]
