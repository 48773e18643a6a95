"""Stores which patients a version was fitted on, as hashes that say nothing without the key."""

import hmac
import json
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from nephron.contract.columns import Mask
from nephron.engine.version import Evidence, Model
from nephron.errors import InvalidRequestError
from nephron.runtime.secrets import secret_in
from nephron.validation.cohort import Records
from nephron.validation.overlap import Marks
from nephron_registry.registry import Registry
from nephron_registry.storage.store import FINGERPRINTS

_FILE = "fitted-rows.json"
_INPUTS, _PARTIAL = "nephron.inputs", "nephron.partial"


@dataclass(frozen=True)
class Fitted:
    """The hashes of the patients that one version was fitted on."""

    hashes: Counter[str]
    inputs: Sequence[str]  # that were hashed; none stands for all of the version's
    whole: bool  # false if it was made from a version whose patients are not known


class Fingerprints:
    """Saves those hashes for each version, and recognises the same patients in later cohorts."""

    def __init__(self, registry: Registry) -> None:
        self._registry, self._store = registry, registry.store

    @cached_property
    def key(self) -> bytes:
        settings = self._store.settings
        if settings.site_secret:
            return settings.site_secret.get_secret_value().encode()
        return secret_in(settings.state("site_secret")).encode()

    def take(
        self, model: Model, records: Records, fitted: Mask, parent: Model | None = None
    ) -> Fitted:
        """The hashes of a new version's patients, and of its parent's."""
        inherited, inputs = Counter[str](), list[str]()
        if parent and (inherited := self.of(parent.version.digest)):
            # The parent's patients are known by the parent's inputs, whatever this version adds.
            inputs = self._tag(parent, _INPUTS).split()
            inputs = inputs or [f.name for f in parent.scorer.spec.inputs if not f.when]
        hashes = Marks.of(records, model, self.key, inputs).tally(fitted)
        hashes.update(inherited)
        # A bundled version's cohorts are named in its provenance, and are no site's own.
        bundled = parent and self._registry.is_bundled(parent.name, parent.version.digest)
        return Fitted(hashes, inputs, whole=not parent or bundled or self.knows(parent))

    def knows(self, model: Model) -> bool:
        """Whether every real patient that the version was fitted on can be recognised."""
        if self.of(model.version.digest, strict=False):
            return not self._tag(model, _PARTIAL)
        return model.version.evidence in (Evidence.PUBLISHED, Evidence.SIMULATED)

    def recognise(self, model: Model, records: Records, strict: bool = True) -> Mask:
        """The rows that the version was fitted on."""
        if not (fitted := self.of(model.version.digest, strict)):
            return np.zeros(records.size, bool)
        marks = Marks.of(records, model, self.key, self._tag(model, _INPUTS).split())
        return marks.recognise(fitted, strict)

    def save(self, name: str, digest: str, fitted: Fitted) -> None:
        """Stores a version's hashes. Call it first, so that no version exists without them."""
        if self.of(digest, strict=False):
            return
        tags = {"nephron.key": self._key_name, _INPUTS: " ".join(fitted.inputs)}
        tags |= {} if fitted.whole else {_PARTIAL: "its parent's patients are not known"}
        with self._store.run(FINGERPRINTS, name, tags) as run, self._store.mlflow() as client:
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, _FILE).write_text(json.dumps(fitted.hashes, sort_keys=True))
                self._store.put(run.info.run_id, folder)
            client.set_tag(run.info.run_id, "nephron.fitted", digest)

    def of(self, digest: str, strict: bool = True) -> Counter[str]:
        """A version's stored hashes. Empty if it was not fitted in this registry."""
        runs = self._store.runs(FINGERPRINTS, "nephron.fitted", digest)
        for run in runs:
            if run.data.tags["nephron.key"] == self._key_name:
                return Counter(self._store.read_json(run, _FILE))
        if strict and runs:
            message = (
                "this version was fitted under another site_secret, so its own patients cannot "
                "be recognised; set site_secret to the same value here"
            )
            raise InvalidRequestError("other_site_secret", message)
        return Counter()

    def _tag(self, model: Model, name: str) -> str:
        runs = self._store.runs(FINGERPRINTS, "nephron.fitted", model.version.digest)
        return next((run.data.tags.get(name, "") for run in runs), "")

    @property
    def _key_name(self) -> str:
        return hmac.digest(self.key, b"", "sha256")[:8].hex()
