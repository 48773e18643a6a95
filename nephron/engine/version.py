"""A version: immutable parameters, with their origin and the answers that they must give."""

import hashlib
import json
import logging
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from itertools import starmap
from pathlib import Path
from typing import Any, Self

from nephron.contract.plugin import Parameters, Plugin, find_plugin, installed_plugins
from nephron.engine.calibration import Calibration, calibrated
from nephron.engine.golden import Case, record_cases, replay_cases
from nephron.engine.scorer import Scorer
from nephron.errors import UnusableVersionError, cause_of
from nephron.runtime.atomic import whole_file

log = logging.getLogger(__name__)

FORMAT = 1
_DATA_DIGEST = re.compile("sha256:[0-9a-f]+")


class Evidence(StrEnum):
    """Where a version's parameters came from."""

    PUBLISHED = "published"  # coefficients, or method and priors, as published
    REFIT = "refit"  # fitted on real patients
    SIMULATED = "simulated"  # fitted on simulated patients only
    IMPORTED = "imported"  # fitted elsewhere, and registered by a user


@dataclass(frozen=True)
class Version:
    """The immutable `parameters` of a `plugin`, with their origin and the answers they must give.

    evidence, provenance: where they came from, as a kind and in words.
    golden: invented patients with their answers, which `load` replays.
    calibration: a site's line on one output, if it has been recalibrated by one.

    `create`, `read`, `check` and `load` raise UnusableVersionError.
    """

    plugin: str
    parameters: Parameters
    evidence: Evidence
    provenance: str
    golden: list[Case]
    calibration: Calibration | None = None

    @classmethod
    def create(
        cls,
        plugin: str,
        parameters: Parameters,
        evidence: str,
        provenance: str,
        calibration: Calibration | None = None,
        *,
        code: Plugin | None = None,
    ) -> Self:
        """Freezes parameters together with the answers that the plugin gives now.

        `code` stands in for a plugin that is not installed yet.
        """
        with _blaming(plugin):
            stored = json.loads(json.dumps(parameters))
            (code := code or find_plugin(plugin)).check(stored)
            golden = record_cases(_build(code, stored, calibration))
            json.dumps(stored, allow_nan=False)
        return cls(plugin, stored, Evidence(evidence), provenance, golden, calibration)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            content = json.loads(path.read_bytes())
            if (found := content.pop("format")) != FORMAT:
                message = f"{path.name} has format {found}, which needs a newer Nephron"
                raise UnusableVersionError("unknown_format", message)
            digest = content.pop("digest")
            version = cls(**content | {"evidence": Evidence(content["evidence"])})
            intact = version.digest == digest
        except (ValueError, KeyError, TypeError, AttributeError):
            intact = False
        if not intact:
            raise UnusableVersionError("corrupt_version", f"{path.name} does not match its digest")
        return version

    def write(self, path: Path) -> None:
        content = self._content() | {"digest": self.digest}
        cases = ",\n".join(f"  {json.dumps(case)}" for case in content.pop("golden"))
        head = json.dumps(content, indent=1).removesuffix("\n}")
        with whole_file(path) as draft:
            draft.write_text(f'{head},\n "golden": [\n{cases}\n ]\n}}\n')  # one case a line

    def write_if_changed(self, path: Path, *, code: Plugin | None = None) -> bool:
        """Writes a bundled version unless the file holds the same one. Returns whether it wrote.

        Rounding differs between processors and libraries, and every new digest is a new version
        in each registry. `code` is as for `create`.
        """
        with suppress(UnusableVersionError), _blaming(self.plugin):
            old = self.read(path)
            was, now = (version._content() | {"golden": None} for version in (old, self))
            if _same_but_for_rounding(was, now):
                plugin = code or find_plugin(self.plugin)
                for version in (old, self):  # a small gap, or the keys' order, may change an answer
                    replay_cases(_build(plugin, version.parameters, self.calibration), old.golden)
                return False
        self.write(path)
        return True

    @cached_property
    def digest(self) -> str:
        # Keys keep their order, as a plugin may give it meaning.
        canonical = json.dumps(self._content(), separators=(",", ":"), allow_nan=False)
        return f"sha256:{hashlib.sha256(canonical.encode()).hexdigest()}"

    def check(self) -> None:
        """Raises UnusableVersionError if its plugin would not take the parameters as new."""
        with _blaming(self.plugin, "does not accept"):
            find_plugin(self.plugin).check(self.parameters)

    def load(self) -> Scorer:
        """Builds the estimator, and proves that it still gives the golden answers."""
        with _blaming(self.plugin):
            scorer = _build(find_plugin(self.plugin), self.parameters, self.calibration)
            replay_cases(scorer, self.golden)
        return scorer

    def _content(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "plugin": self.plugin,
            "evidence": self.evidence.value,
            "provenance": self.provenance,
            "parameters": self.parameters,
            **({"calibration": self.calibration} if self.calibration else {}),
            "golden": self.golden,
        }


def _same_but_for_rounding(one: Any, other: Any) -> bool:
    """Compares JSON data. Digests in text are ignored, as rounding changes a simulated cohort's.

    The tolerance is wider than for golden cases, as a fit's weights vary more than its answers.
    """
    match one, other:
        case dict(), dict():
            pairs = ((value, other[key]) for key, value in one.items())
            return one.keys() == other.keys() and all(starmap(_same_but_for_rounding, pairs))
        case list(), list():
            return len(one) == len(other) and all(map(_same_but_for_rounding, one, other))
        case float(), float():
            return math.isclose(one, other, rel_tol=1e-7, abs_tol=1e-10)
        case str(), str():
            return _DATA_DIGEST.sub("", one) == _DATA_DIGEST.sub("", other)
    return bool(one == other)


def _build(plugin: Plugin, parameters: Parameters, calibration: Calibration | None) -> Scorer:
    estimator = plugin.build(parameters)
    return Scorer(calibrated(estimator, calibration) if calibration else estimator)


@contextmanager
def _blaming(plugin: str, verb: str = "cannot run") -> Iterator[None]:
    try:
        yield
    except UnusableVersionError:
        raise
    except Exception as error:
        message = f"plugin {plugin} {verb} these parameters: {cause_of(error)}"
        raise UnusableVersionError("plugin_failed", message) from error


@dataclass(frozen=True, eq=False)
class Model:
    """A loaded version, under its registered name and number."""

    name: str
    number: str
    version: Version
    scorer: Scorer

    @cached_property
    def label(self) -> str:
        return f"{self.name}@{self.number}"

    @cached_property
    def identity(self) -> dict[str, Any]:
        """What every answer says of the version that gave it."""
        version = self.version
        return {"model": self.label, "digest": version.digest, "evidence": version.evidence.value}


def bundled_versions() -> Iterator[tuple[str, Version]]:
    """What the installed plugins ship, under each model's name."""
    for plugin in installed_plugins().values():
        for path in sorted(plugin.bundled.glob("*.json")) if plugin.bundled else ():
            try:
                yield path.stem, Version.read(path)
            except UnusableVersionError as error:
                log.error("bundled model %s is left out: %s", path.stem, error)
