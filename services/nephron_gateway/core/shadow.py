"""Has each challenger score a sample of its champion's patients, off the request path."""

import logging
import random
import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterator

import numpy as np
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from nephron.contract.columns import Columns, Floats, Indices, Mask
from nephron.contract.refusals import Refusals
from nephron.contract.spec import Field
from nephron.engine.version import Model
from nephron.errors import NephronError, Refusal
from nephron.outcomes import find_outcome
from nephron.rows import Row, stack
from nephron.v1.gateway_pb2 import Shadow
from nephron_registry import Catalog
from nephron_serving.monitoring import family

log = logging.getLogger(__name__)

_PAUSE_SECONDS = 0.25
_METRICS = {
    "compared_total": "Patients whom both the champion and the challenger scored",
    "refused_total": "Patients whom the champion scored and the challenger did not",
    "changed_category_total": "Patients whom the challenger puts in another clinical category",
    "mean_difference": "Mean of the challenger's output minus the champion's",
    "mean_absolute_difference": "Mean absolute difference between the two outputs",
    "max_absolute_difference": "Largest absolute difference between the two outputs",
}
_NOT_SAMPLED = Refusal("not_sampled", "", "")


class Shadows(Collector):
    """Queues samples for a thread to compare. When a queue is full, the oldest is dropped."""

    def __init__(self, catalog: Catalog, share: float) -> None:
        self._catalog, self._share = catalog, share
        self._rows: deque[tuple[Model, Model, Row]] = deque(maxlen=10_000)
        self._batches: deque[tuple[Model, Model, Columns, int]] = deque(maxlen=8)
        self._tallies: dict[tuple[str, str], Shadow] = {}
        threading.Thread(target=self._work, name="shadow", daemon=True).start()

    def offer_row(self, model: Model, row: Row) -> None:
        challenger = self._catalog.routes.challengers.get(model)
        if challenger and random.random() < self._share:
            self._rows.append((model, challenger, row))

    def offer_batch(self, model: Model, columns: Columns, size: int) -> None:
        if self._share and (challenger := self._catalog.routes.challengers.get(model)):
            self._batches.append((model, challenger, columns, size))

    def tallies(self) -> list[Shadow]:
        """Each pair's comparison so far, including pairs that have seen no patient yet."""
        routes = self._catalog.routes.challengers.items()
        waiting = {
            (a.label, b.label): Shadow(champion=a.label, challenger=b.label) for a, b in routes
        }
        return list((waiting | self._tallies).values())

    def collect(self) -> Iterator[Metric]:
        tallies = self.tallies()
        for name, about in _METRICS.items():
            field = name.removesuffix("_total")
            values = {(t.champion, t.challenger): getattr(t, field) for t in tallies}
            yield family(f"shadow_{name}", about, values, ["champion", "challenger"])

    def _work(self) -> None:
        while True:
            time.sleep(_PAUSE_SECONDS)
            try:
                self._drain()
            except Exception:
                log.exception("shadow scoring failed")

    def _drain(self) -> None:
        gathered = defaultdict(list)
        for _ in range(len(self._rows)):
            champion, challenger, row = self._rows.popleft()
            gathered[champion, challenger].append(row)
        for (champion, challenger), rows in gathered.items():
            self._compare(champion, challenger, stack(rows), len(rows), share=1)
        for _ in range(len(self._batches)):
            self._compare(*self._batches.popleft(), self._share)

    def _compare(
        self, champion: Model, challenger: Model, columns: Columns, size: int, share: float
    ) -> None:
        names = {output.name for output in challenger.scorer.spec.outputs}
        outputs = [o for o in champion.scorer.spec.outputs if o.quantity and not o.when]
        outputs.sort(key=lambda output: not output.target)
        if not (output := next((o for o in outputs if o.name in names), None)):
            return
        sampled = np.random.default_rng().random(size) < share
        live = _estimates(champion, output, columns, sampled)
        scored = ~np.isnan(live)
        difference = _estimates(challenger, output, columns, scored) - live
        both = ~np.isnan(difference)
        changed = _band(output, live[both]) != _band(output, (live + difference)[both])

        key = (champion.label, challenger.label)
        old, gaps = self._tallies.get(key, Shadow()), difference[both]
        count = old.compared + len(gaps)
        self._tallies[key] = Shadow(
            champion=champion.label,
            challenger=challenger.label,
            output=output.name,
            compared=count,
            refused=old.refused + int((scored & ~both).sum()),
            changed_category=old.changed_category + int(changed.sum()),
            mean_difference=(old.mean_difference * old.compared + gaps.sum()) / (count or 1),
            mean_absolute_difference=(old.mean_absolute_difference * old.compared + abs(gaps).sum())
            / (count or 1),
            max_absolute_difference=abs(gaps).max(initial=old.max_absolute_difference),
        )


def _estimates(model: Model, output: Field, columns: Columns, rows: Mask) -> Floats:
    """The model's output for `rows`. It is NaN elsewhere, and where the model refuses or fails."""
    skipped = Refusals(len(rows))
    skipped.add(np.flatnonzero(~rows), _NOT_SAMPLED)
    try:
        answers = model.scorer.finish(
            model.scorer.validate(columns, len(rows), {}).also(skipped), {}
        )
    except NephronError:
        return np.full(len(rows), np.nan)
    return np.asarray(answers.spread()[output.name].numbers)


def _band(output: Field, values: Floats) -> Indices:
    """Each value's clinical band. Only an estimate of an outcome, in its unit, has bands."""
    if output.target and (outcome := find_outcome(output.target)).is_estimated_by(output):
        return outcome.band(values)
    return np.zeros(len(values), int)
