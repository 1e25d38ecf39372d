import os
import tempfile
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("helpers")

from helpers.index import Index  # noqa: E402
from helpers.places import Cluster, Docker, Local, Tiny, named_registry, turn  # noqa: E402
from helpers.project import Project  # noqa: E402
from helpers.ray import Ray  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")

BACKENDS = ("local", "docker", "kubernetes")


# The files that share the cluster go first. The one that needs it alone then runs beside those that need none.
ORDER = """
    conformance verdicts kubernetes run ray resume faults manual groups shards selection bundles proof references
    whole_cluster qualify images *
""".split()  # noqa: SIM905


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    places = {f"test_{name}": place for place, name in enumerate(ORDER)}
    items.sort(key=lambda item: places.get(item.path.stem, ORDER.index("*")))


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """One folder for all of xdist's workers."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture(scope="session")
def new_project(tmp_path_factory, shared):
    return lambda: Project(tmp_path_factory.mktemp("project"), shared / "cache")


@pytest.fixture
def project(new_project):
    with closing(new_project()) as project:
        yield project


@pytest.fixture
def index():
    with closing(Index()) as index:
        yield index


@pytest.fixture(scope="session")
def new_place(shared):
    @contextmanager
    def place(backend, *, alone=False):
        with ExitStack() as stack:
            if backend in ("local", "tiny"):
                kind = Local if backend == "local" else Tiny
                yield kind(Path(stack.enter_context(tempfile.TemporaryDirectory())))
            elif backend == "docker":
                yield Docker()
            elif backend.startswith("ray"):
                ray = Ray(engines={"ray": ["node-1", "node-2"], "ray-mixed": ["node-2"], "ray-venv": []}[backend])
                stack.enter_context(turn(shared / "ray.lock", alone=True))
                stack.enter_context(turn(shared / "cluster.lock", alone=False))
                yield stack.enter_context(ray)
            else:
                cluster = Cluster()
                stack.enter_context(turn(shared / "cluster.lock", alone=alone))
                yield stack.enter_context(cluster)

    return place


@pytest.fixture(scope="module", params=BACKENDS)
def backend(request):
    return request.param


@pytest.fixture
def place(backend, new_place, project):
    """Each back end in turn, with `project` set to run on it."""
    with new_place(backend) as place:
        project.on(place)
        yield place


@pytest.fixture
def engine(project):
    docker = Docker()
    project.on(docker)
    return docker


@pytest.fixture
def registry():
    return named_registry()


@pytest.fixture
def cluster(new_place, project):
    with new_place("kubernetes") as cluster:
        project.on(cluster)
        yield cluster


@pytest.fixture
def whole_cluster(new_place, project):
    with new_place("kubernetes", alone=True) as cluster:
        project.on(cluster)
        yield cluster
