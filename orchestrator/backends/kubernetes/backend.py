"""The kubernetes back end: images in a registry, run as Jobs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, cast

from orchestrator.backends.base import Backend, Problem
from orchestrator.backends.checks import Check, engine_check, registry_check
from orchestrator.backends.conditions import Conditions, UnknownConditions, refuse_remote_mounts, refuse_unpinned_image
from orchestrator.backends.kubernetes import printing, steward
from orchestrator.backends.kubernetes.api import Api
from orchestrator.backends.kubernetes.doctor import look_at_cluster
from orchestrator.backends.kubernetes.executor import KubernetesExecutor
from orchestrator.backends.kubernetes.keys import keys_for, keys_of
from orchestrator.backends.kubernetes.terms import NO_TERMS
from orchestrator.backends.platforms import check_image_platform
from orchestrator.backends.protocol import Json, Order
from orchestrator.environments.environment import EnvironmentBuilder
from orchestrator.environments.images.builder import Images
from orchestrator.environments.packages.contents import Contents
from orchestrator.errors import Interrupted, MlmatrixError, UsageError
from orchestrator.spec.load import Spec
from orchestrator.spec.references import strings_in
from orchestrator.spec.settings import Settings

USUAL_PLATFORM = {"os": "linux", "arch": "x86_64"}  # assumed where the cluster cannot be asked

# The keys of a pod that bring in data which the cluster holds, and which can change under the same name.
_CLUSTER_DATA = frozenset(
    (
        *("configMap", "configMapRef", "configMapKeyRef", "secret", "secretRef", "secretKeyRef"),
        *("persistentVolumeClaim", "hostPath", "nfs", "csi"),
    )
)


class KubernetesBackend(Backend):
    name = "kubernetes"
    setting_names = ("registry", "namespace", "context")

    @property
    def namespace(self) -> str | None:
        return self.infrastructure.settings.get("namespace") or self.infrastructure.keys.kubernetes.namespace

    @property
    def context(self) -> str | None:
        return self.infrastructure.settings.get("context") or self.infrastructure.keys.kubernetes.context

    @property
    def executor(self) -> KubernetesExecutor:
        return cast(KubernetesExecutor, super().executor)

    def connect(self) -> KubernetesExecutor:
        return KubernetesExecutor(Api.connect(self.context, self.namespace), rendered=self.is_rendered)

    def environment_builder(self, contents: Contents) -> EnvironmentBuilder:
        if not self.infrastructure.registry:
            raise UsageError(
                "the cluster pulls images from a registry. Name one with --registry, "
                "MLMATRIX_REGISTRY or `registry` in the spec."
            )
        return Images(contents, self.infrastructure.engine, self.infrastructure.registry, into_engine=False)

    def location(self) -> dict[str, str | None]:
        """Adds the namespace and context. A rendered run takes none from the kubeconfig, as kubectl may use another."""
        place = self if self.is_rendered else self.executor.api
        return {**super().location(), "namespace": place.namespace, "context": place.context}

    def image_platform(self) -> Mapping[str, str]:
        try:
            return self.executor.offered()
        except MlmatrixError:
            return USUAL_PLATFORM

    def mount_problems(self, spec: Spec, settings: Settings) -> Iterator[Problem]:
        mounts = settings.root.mounts
        return (self.lacking_mount_key(name, "claim") for name, mount in mounts.items() if not mount.claim)

    def native_keys(self, spec: Spec, settings: Settings) -> Json:
        return dict(keys_for(settings))

    def describe_conditions(self, order: Order, conditions: Conditions) -> Any:
        self.describe_surroundings(order, conditions)
        return self.executor.api.server, self.executor.api.namespace

    def describe_surroundings(self, order: Order, conditions: Conditions) -> None:
        """Nothing reaches a pod but what its order names, unless this refuses it."""
        refuse_remote_mounts(list(keys_of(order)["mounts"]))
        for service in order.task.services:
            refuse_unpinned_image(service.image)
        for location, text in strings_in(keys_of(order)["cluster"]["pod"]):
            if kinds := _CLUSTER_DATA.intersection(location):
                raise UnknownConditions(f"kubernetes.pod has a {min(kinds)}, whose data is in the cluster.")
            if "image" in location[-2:] and location[-1] != "pullPolicy":
                refuse_unpinned_image(text)

    def limits_if_reachable(self) -> tuple[Callable[[Settings], list[str]], Mapping[str, str]]:
        """The executor's `check` and what it offers, or general ones if the cluster is away. Rendering needs none."""
        try:
            return self.executor.check, self.executor.offered()
        except (UsageError, Interrupted):
            raise
        except MlmatrixError:
            return check_image_platform, USUAL_PLATFORM

    def rendered(self, orders: Sequence[Order], warn: Callable[[str], None]) -> str:
        """The YAML for kubectl. It suits the namespace and the login if the cluster can be asked about them."""
        terms, account = NO_TERMS, None
        try:
            terms = self.executor.cluster.terms(for_kubectl=True)
            account = steward.account_for(orders, self.executor.api)
        except (UsageError, Interrupted):
            raise
        except MlmatrixError:
            pass  # rendering needs no cluster
        if warning := steward.leftover_warning(orders, account):
            warn(warning)
        return printing.first_attempts_as_yaml(orders, self.namespace, terms, account)

    def checks(self, spec_name: str, *, is_named: bool) -> Sequence[Check]:
        is_needed = is_named or bool(self.infrastructure.settings.keys() & {"namespace", "context"})
        return (
            engine_check(self.infrastructure),
            registry_check(self.infrastructure, spec_name, is_needed=is_needed),
            Check("cluster", lambda: look_at_cluster(self.executor.cluster), is_needed),
        )
