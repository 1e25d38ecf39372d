"""A cell's image: the base, a layer for each wheel and one for its bytecode, the runner, the project and its files."""

from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from orchestrator.environments import layout
from orchestrator.environments.engine import LABEL, Engine, docker_arch
from orchestrator.environments.entries import UID, Entry, digest_of_entries, tar_chunks, under
from orchestrator.environments.environment import Environment
from orchestrator.environments.images.bases import COMPILER_PACKAGES, Base, Bases, no_free_threaded_python
from orchestrator.environments.images.image import Image, image_config
from orchestrator.environments.images.layers import MAX_LAYERS, Layer, Layers, arrange
from orchestrator.environments.images.names import ImageName
from orchestrator.environments.images.to_engine import ToEngine
from orchestrator.environments.images.to_registry import ToRegistry
from orchestrator.environments.packages.contents import Contents
from orchestrator.environments.packages.overlaps import without_overlaps
from orchestrator.environments.packages.store import FileSet, Installed
from orchestrator.environments.packages.toolchains import ContainerToolchain, HostToolchain, ToolCall, Toolchain
from orchestrator.environments.pythons import Facts, program_names
from orchestrator.environments.sources.selection import SelectedFiles, wants_checkout
from orchestrator.errors import CellError
from orchestrator.resolve.locker import Locked
from orchestrator.resolve.target import Target
from orchestrator.runner.judging.proof import python_in
from orchestrator.spec.ids import slug
from orchestrator.spec.pythons import is_free_threaded, is_python
from orchestrator.spec.settings import Settings
from orchestrator.support.files import digest_of
from orchestrator.support.once import Once
from orchestrator.support.text import first_few

RECIPE_VERSION = 2  # raise it when the same inputs would give other layers
IMAGE_VERSION = 3  # raise it when they would give another image from such layers, so that no older one is taken for it
_OWN_LAYERS = 3  # the runner, the project, the files
_LARGE_FILE_BYTES = 64 << 20
_KEPT_CONFIG = ("User", "Env", "Labels", "StopSignal", "Shell")


def repository_for(registry: str, spec_name: str) -> ImageName:
    prefix = registry.rstrip("/")
    return ImageName.parse(f"{prefix}/{slug(spec_name) or 'mlmatrix'}")


class Images:
    """Makes images in the engine, in a registry, or in both."""

    def __init__(
        self, contents: Contents, engine: Callable[[], Engine | None], registry: str | None, *, into_engine: bool
    ) -> None:
        self.contents = contents
        self.layers = Layers(contents.cache)
        repository = repository_for(registry, contents.spec.name) if registry else None
        self.bases = Bases(contents.spec.folder, self.layers, engine, repository)
        self._to_registry = ToRegistry(repository, self.bases, contents.pool) if repository else None
        self._to_engine = ToEngine(slug(contents.spec.name) or "mlmatrix", self.bases) if into_engine else None
        self._once = Once()
        contents.resources.callback(self.bases.close)
        if self._to_registry:
            contents.resources.callback(self._to_registry.repository.close)

    def target_of(self, settings: Settings) -> Target:
        cell, image = settings.cell, settings.keys.image
        if cell.os != "linux":
            return Target.assumed(cell.os, cell.arch, cell.python)
        try:
            facts = self._facts(settings, self.bases.of(settings, with_apt=False))
        except CellError as error:
            if error.reason == "no-interpreter" and any(image.apt):  # Python itself comes from apt
                facts = self._facts(settings, self.bases.of(settings))
            elif image.prebuilt or image.base or image.dockerfile:
                raise
            else:  # enough to lock the cell, and to find it infeasible. Building it will report the error.
                return Target.assumed(cell.os, cell.arch, cell.python)
        python = python_in(facts)
        if not (image.prebuilt or is_python(python, cell.python) or is_python(cell.python, python)):
            advice = "Name the base with ${{ matrix.python }}, or set the python axis."
            raise CellError("mismatch", f"the base image has Python {python}, not {cell.python}. {advice}")
        return Target.observed(facts, existing=bool(image.prebuilt))

    def base_layers(self, settings: Settings) -> Sequence[str]:
        return self.bases.of(settings).diff_ids

    def _facts(self, settings: Settings, base: Base) -> Facts:
        python = settings.cell.python
        names = program_names(python)
        if settings.keys.image.prebuilt:
            return self.bases.facts(base, [*filter(is_free_threaded, names), "python", "python3"])
        facts = self.bases.facts(base, [*names, "python3", "python"])
        if is_free_threaded(python) and not is_free_threaded(python_in(facts)):
            cause = f"the base image has Python {facts['python']} with the GIL, and no free-threaded build."
            raise no_free_threaded_python(cause, python)
        return facts

    def _recipe(self, locked: Locked) -> tuple[str, Callable[[], Image]]:
        """Returns the tag of a cell's image, and what assembles the image where a place lacks that tag."""
        settings = locked.settings
        base = self.bases.of(settings)
        facts = self._facts(settings, base)
        config = _configuration(base, settings, facts)
        skeleton = _skeleton(facts, config["User"], bool(settings.keys.image.prebuilt))
        inputs = base.diff_ids, config, digest_of_entries(skeleton), self.contents.identity(locked)
        tag = digest_of(RECIPE_VERSION, IMAGE_VERSION, *inputs)[:24]
        return tag, partial(self._once, ("image", tag), lambda: self._assemble(locked, base, facts, config, skeleton))

    def _deliver(self, tag: str, image: Callable[[], Image]) -> list[str]:
        """Returns the image's name in the registry and then in the engine, as far as it goes to each."""
        places = [place for place in (self._to_registry, self._to_engine) if place]
        return [self._once((place, tag), partial(place.deliver, tag, image)) for place in places]

    def make(self, locked: Locked) -> Environment:
        settings = locked.settings
        base = self.bases.of(settings)
        facts = self._facts(settings, base)
        names = self._deliver(*self._recipe(locked))
        digest = names[0] if self._to_registry else self._once(names[0], partial(self._id_of, names[0]))
        user = _configuration(base, settings, facts)["User"]
        environment = Environment(names[0], names[-1], digest.rpartition(":")[2], user=user)
        if settings.keys.image.prebuilt:
            return replace(
                environment,
                vendor_image=base.name,
                python=facts["executable"],
                env={"MLMATRIX_PREFIX": facts["prefix"]},
            )
        return environment

    @contextmanager
    def with_input(
        self, environment: Environment, locked: Locked, entries: Sequence[Entry], owner: str
    ) -> Iterator[Environment]:
        """Adds the input as one more layer, which is packed and pushed once for all cells that load it.

        An engine unpacks it for each image, so there the image has the task's own tag, and goes when the task ends.
        """
        base_tag, base_image = self._recipe(locked)
        key = f"{RECIPE_VERSION} input {digest_of_entries(entries)}"

        def image() -> Image:
            layer = self.layers.layer(key, partial(tar_chunks, under(layout.ROOT[1:], entries)))
            return base_image().with_layer(layer, "the artifacts of another suite")

        names = self._deliver(f"input-{digest_of(base_tag, key, self._to_engine and owner)[:24]}", image)
        try:
            yield replace(environment, image=names[0], runs_as=names[-1])
        finally:
            if self._to_engine:
                self._to_engine.remove(names[-1])

    def _id_of(self, name: str) -> str:
        return str((self.bases.needed_engine("this image").inspect(name) or {}).get("Id", ""))

    def _toolchain(self, base: Base, facts: Facts) -> Toolchain:
        engine = self.bases.needed_engine("a build from source with compiled code")
        if base.engine_id is None:
            raise CellError(
                "image", f"compiled code for {base.arch} needs an engine of that architecture. Set DOCKER_HOST to one."
            )

        def with_tools(call: ToolCall) -> str:
            packages = [*COMPILER_PACKAGES] if call.needs_compiler and not facts["has_compiler"] else []
            packages += ["git"] if call.needs_git and packages else []
            return str(self.bases.with_tools(base, packages).engine_id)

        build = " free-threaded" if is_free_threaded(python_in(facts)) else ""  # one image may have both builds
        return ContainerToolchain(engine, base.engine_id + build, facts, with_tools)

    def _assemble(
        self, locked: Locked, base: Base, facts: Facts, config: dict[str, Any], skeleton: list[Entry]
    ) -> Image:
        toolchain = partial(self._toolchain, base, facts)
        compiler = self._compiler(locked, base, facts)
        layers, scripts = self._dependency_layers(locked, base, toolchain, compiler)
        projects = without_overlaps([], {}, on_top=self.contents.projects(locked, toolchain, compiler))
        taken = {f"{layout.ROOT[1:]}/env/{path}" for path in (*scripts, *_scripts_of(projects))}
        untaken = [entry for entry in skeleton if entry.path not in taken]
        layers.append((self._skeleton_layer(untaken, compiler), "the runner"))
        if projects:
            file_sets = [file_set for project in projects for file_set in project.file_sets]
            layers.append((self._layer_of(file_sets), _names_of(file_sets)))
        layers += [(layer, "the working directory") for layer in self._work_layers(self.contents.files(locked))]
        history = [(diff_id, "the base image") for diff_id in base.diff_ids]
        history += [(layer.diff_id, contents) for layer, contents in layers]
        return Image(base, tuple(layer for layer, _ in layers), image_config(docker_arch(base.arch), config, history))

    def _work_layers(self, files: SelectedFiles) -> list[Layer]:
        """Returns the layers of the working directory.

        A checkout's history has a layer of its own, so that a change to the source does not send it again.
        """
        history = [entry for entry in files.entries if ".git" in entry.path.split("/")]
        others = [entry for entry in files.entries if ".git" not in entry.path.split("/")]
        parts = [(history, [layout.GIT_TRUST])] if history else []
        parts.append((others, []))
        layers = []
        for entries, beside in parts:
            work = under(layout.ROOT[1:], [*beside, Entry("work", for_all=True), *under("work", entries)])
            key = f"{RECIPE_VERSION} work {digest_of_entries(entries)}"
            layers.append(self.layers.layer(key, partial(tar_chunks, work)))
        return layers

    def _compiler(self, locked: Locked, base: Base, facts: Facts) -> Toolchain | None:
        """Returns what compiles the bytecode: this machine's Python of the cell's version, or else the base's own."""
        if on_host := self.contents.pythons.find(locked.request.target.short_name):
            return HostToolchain(self.contents.cache, on_host)
        return self._toolchain(base, facts) if base.engine_id else None

    def _dependency_layers(
        self, locked: Locked, base: Base, toolchain: Callable[[], Toolchain], compiler: Toolchain | None
    ) -> tuple[list[tuple[Layer, str]], list[str]]:
        """Returns the layers of the locked packages, each with the names of those, and the scripts in them.

        Both are cached by the lock, so a change to the source looks at no wheel.
        """
        packages, frameworks = locked.lock.packages, [framework.distribution for framework in locked.request.frameworks]
        target = locked.request.target
        added = sorted(locked.entry.lock.versions) if locked.base else []
        inputs = base.diff_ids, target, packages, frameworks, bool(compiler), *added
        key = digest_of(RECIPE_VERSION, IMAGE_VERSION, *inputs)
        if known := self.layers.recall(key):
            return known
        dependencies = without_overlaps(self.contents.dependencies(locked, toolchain, compiler), target.markers)
        for_one_python = {package.name for package in packages if "-cp3" in package.file}
        groups, scripts = _groups_of(dependencies, base, added, for_one_python), _scripts_of(dependencies)
        layers = list(zip(self.contents.pool.map(self._layer_of, groups), map(_names_of, groups), strict=True))
        self.layers.remember(key, {_key_of(group): _names_of(group) for group in groups}, scripts)
        return layers, scripts

    def _layer_of(self, file_sets: Sequence[FileSet]) -> Layer:
        return self.layers.layer(_key_of(file_sets), lambda: tar_chunks(_entries_of(file_sets)))

    def _skeleton_layer(self, skeleton: list[Entry], compiler: Toolchain | None) -> Layer:
        bytecode = list(filter(None, [self.contents.store.runner_bytecode(compiler)]))
        key = " ".join([str(RECIPE_VERSION), digest_of_entries(skeleton), *(file_set.key for file_set in bytecode)])
        return self.layers.layer(key, lambda: tar_chunks(skeleton + _entries_of(bytecode)))


def _groups_of(
    dependencies: list[Installed], base: Base, added: Sequence[str], for_one_python: Container[str]
) -> list[list[FileSet]]:
    """Returns the file sets of each layer.

    Bytecode stays apart, so that a pure wheel is the same layer for every Python. The packages that a suite has
    `added` come last, since engines and nodes share unpacked layers only along a common prefix. Where the cell's
    leave no room, those take two of the layers between MAX_LAYERS and the engines' limit.
    """
    room = (MAX_LAYERS - len(base.diff_ids) - _OWN_LAYERS) // 2
    if room < 1:
        detail = f"{base.name} has {len(base.diff_ids)} layers, which leaves no room under the engines' limit of 125."
        raise CellError("image", detail)
    of_cell = _arranged([package for package in dependencies if package.wheel.name not in added], room)
    of_cell = _with_large_files_apart(of_cell, for_one_python, spare=2 * room - len(of_cell))
    of_suite = [package for package in dependencies if package.wheel.name in added]
    return of_cell + _arranged(of_suite, max(1, (2 * room - len(of_cell)) // 2))


def _arranged(packages: list[Installed], room: int) -> list[list[FileSet]]:
    groups: list[list[FileSet]] = []
    for group in arrange(packages, _name_and_size, room):
        groups += [[package.wheel for package in group], [package.bytecode for package in group if package.bytecode]]
    return [group for group in groups if any(file_set.files for file_set in group)]


def _with_large_files_apart(groups: list[list[FileSet]], names: Container[str], spare: int) -> list[list[FileSet]]:
    """Gives each large file of the named wheels a layer of its own, as far as there are `spare` layers.

    A release's wheels for different Pythons often have the same library, which is then stored and sent once.
    """
    result: list[list[FileSet]] = []
    for first, *others in groups:
        large = [path for path, size, _ in first.files if size >= _LARGE_FILE_BYTES and first.name in names][:spare]
        spare -= len(large)
        result += [[first.only(path)] for path in large]
        result.append([first.without(large), *others])
    return result


def _name_and_size(package: Installed) -> tuple[str, int]:
    return package.wheel.name, package.wheel.size


def _names_of(file_sets: Sequence[FileSet]) -> str:
    return first_few(list(dict.fromkeys(file_set.name for file_set in file_sets)))


def _scripts_of(installed: list[Installed]) -> list[str]:
    return [path for package in installed for path, _, _ in package.wheel.files if path.startswith("bin/")]


def _key_of(file_sets: Sequence[FileSet]) -> str:
    return " ".join([str(RECIPE_VERSION), *(file_set.content_key for file_set in file_sets)])


def _entries_of(file_sets: Sequence[FileSet]) -> list[Entry]:
    return under(layout.ROOT[1:], (entry for file_set in file_sets for entry in file_set.entries))


def _numeric_user(user: str, passwd: str) -> str:
    """Replaces a user's name by its id. Kubernetes can tell that a user is not root only from a number."""
    name, colon, group = user.partition(":")
    if name in ("", "root") and not colon:
        return "0"
    rows = (line.split(":") for line in passwd.splitlines())
    return next((f"{row[2]}{colon}{group}" for row in rows if row[0] == name and len(row) > 3), user)


def _configuration(base: Base, settings: Settings, facts: Facts) -> dict[str, Any]:
    image, env = settings.keys.image, base.env
    config = {key: base.config[key] for key in _KEPT_CONFIG if base.config.get(key)}
    if image.prebuilt:
        env["PATH"] += f":{layout.ROOT}/env/bin"
    else:
        env.update(
            PATH=f"{layout.ROOT}/env/bin:{env['PATH']}",
            HOME=f"{layout.ROOT}/home",
            USER="mlmatrix",
            VIRTUAL_ENV=f"{layout.ROOT}/env",
        )
        env.setdefault("LANG", "C.UTF-8")
    if wants_checkout(settings.root.files.include, settings.root.files.exclude):
        env["GIT_CONFIG_SYSTEM"] = f"{layout.ROOT}/{layout.GIT_TRUST.path}"
    return {
        **config,
        "User": _numeric_user(
            image.user or (config.get("User", "") if image.prebuilt else f"{UID}:{UID}"), facts["passwd"]
        ),
        "Env": [f"{name}={value}" for name, value in env.items()],
        "Labels": {**config.get("Labels", {}), LABEL: "cell"},
        "WorkingDir": f"{layout.ROOT}/work",
        "Cmd": [facts["executable"] if image.prebuilt else "python"],
    }


def _skeleton(facts: Facts, user: str, is_prebuilt: bool) -> list[Entry]:
    """Returns an environment without its packages: the interpreter's links, the runner, the folders and the user."""
    if is_prebuilt:
        entries = layout.tools_beside(facts["executable"])
    else:
        entries = layout.virtual_environment(layout.ROOT, facts)
    entries += [*layout.runner_entries(), Entry("home", for_all=True), Entry("evidence", for_all=True)]
    entries = under(layout.ROOT[1:], entries)
    uid, _, gid = user.partition(":")
    passwd = facts["passwd"].splitlines()
    if not is_prebuilt and not any(line.split(":")[2:3] == [uid] for line in passwd):
        line = f"mlmatrix:x:{uid}:{gid or 0}::{layout.ROOT}/home:/bin/sh\n"
        entries.append(Entry("etc/passwd", "\n".join([*passwd, line]).encode()))
    return entries
