"""Finds models for commands and `nephron.score`: in the registry, or at a gateway.

This is the one module here that imports the registry, and it does so only on use.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from nephron.client import Client
from nephron.runtime.settings import Settings
from nephron.v1 import model_pb2

if TYPE_CHECKING:
    from nephron.runtime.cluster import Cluster
    from nephron.tables.scoring import TableScorer
    from nephron_registry import Catalog


class LocalModels:
    """The part of Client that commands use, without a gateway."""

    def __init__(self, settings: Settings, cluster: "Cluster | None" = None) -> None:
        self._settings, self._cluster = settings, cluster

    def models(self) -> list[model_pb2.Model]:
        return self._catalog.refresh().describe_all()

    def describe(self, model: str) -> model_pb2.Model:
        return self._catalog.routes_to(model).describe(model)

    def table_scorer(self, model: str, options: Mapping[str, Any]) -> "TableScorer":
        from nephron.tables.scoring import TableScorer

        loaded = self._catalog.routes_to(model).resolve(model)
        return TableScorer.local(loaded, options, self._cluster)

    @cached_property
    def _catalog(self) -> "Catalog":
        from nephron_registry import Catalog, Registry

        return Catalog(Registry(self._settings), "command")


def open_models(settings: Settings) -> Client | LocalModels:
    return Client.from_settings(settings) if settings.server else LocalModels(settings)
