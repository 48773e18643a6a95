"""Fits each of a trainer's variants on the same patients, and sets them beside known models."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, zip_longest
from typing import Any

import numpy as np

from nephron.engine.version import Model
from nephron.errors import InvalidRequestError
from nephron.outcomes.outcome import LEAST_TO_EVALUATE
from nephron.statistics.tables import Section, by_row, p_value
from nephron.validation.cohort import Cohort
from nephron.validation.estimates import estimates_of
from nephron.validation.figure_rows import as_figures, figure_rows
from nephron.validation.overlap import Marks
from nephron.validation.report import SIMULATED, Reported, ReportPart, render_fragment
from nephron.validation.sample import HOLDOUT, check_enough
from nephron.validation.summary import TESTS
from nephron.validation.training import find_trainer, train


@dataclass(frozen=True)
class Variants(Section, Reported):
    """The table that compares a plugin's variants."""

    def __repr__(self) -> str:
        lines = list(zip_longest(self.headers, *self.rows, fillvalue=""))
        columns = [[cell.ljust(max(map(len, own))) for cell in own] for own in lines]
        rows = ("  ".join(row).rstrip() for row in zip(*columns, strict=True))
        return "\n".join([self.title, *rows, self.note])

    def _repr_html_(self) -> str:
        return render_fragment(self.title, {}, self.parts)


def compare_variants(
    plugin: str,
    cohort: Cohort,
    known: Sequence[Model],
    external: Cohort | None,
    seed: int,
    settings: Mapping[str, Any] | None = None,
) -> Variants:
    """Tests on `external`, or else on a held-out fifth. The first known model is the reference.

    Each variant gets `settings` too, except those that it sets itself.
    """
    trainer, chosen = find_trainer(plugin, settings or {})
    target, basic = trainer.target(chosen), trainer.inputs(chosen)
    variants = {name: {**(settings or {}), **own} for name, own in trainer.variants.items()}
    inputs = {name: trainer.inputs(find_trainer(plugin, v)[1]) for name, v in variants.items()}
    readers = [*inputs.values(), *(model.scorer.spec.inputs for model in known)]
    wanted = list(chain(*readers))
    records = cohort.read(target, basic, wanted)
    tests = external.read(target, basic, wanted) if external else records
    possible = {
        n: fields
        for n, fields in inputs.items()
        if all(records.has(f.name) and tests.has(f.name) for f in fields if f.required)
    }
    if not possible:
        raise InvalidRequestError("no_trainer", f"plugin {plugin} has no variants to compare")

    common = list({field.name: field for fields in possible.values() for field in fields}.values())
    holdout = 0 if external else HOLDOUT
    fits = {
        name: train(plugin, records, variants[name], seed, holdout, also=common)
        for name in possible
    }
    models = {model.label: model for model in known}
    models |= {name: Model(name, "", fit.version, fit.version.load()) for name, fit in fits.items()}
    estimates = {n: estimates_of(m, tests, tests.score(m.scorer)) for n, m in models.items()}
    rows = np.all([tests.unlabelled.accepted, *(each.given for each in estimates.values())], axis=0)
    sample, last = next(iter(fits.values())).sample, list(models.values())[-1]
    if external:
        fitted = Marks.of(records, last, b"").tally(sample.fitted)
        rows &= ~Marks.of(tests, last, b"").recognise(fitted)
    else:
        rows &= sample.held_out
    rows = tests.one_each(rows)
    check_enough(tests, rows, LEAST_TO_EVALUATE, "that every model scores", {})

    outcome, observed, reference = tests.outcome, tests.observed[rows], next(iter(estimates))
    estimates = {label: each[rows] for label, each in estimates.items()}
    figures = {label: outcome.brief(each, observed) for label, each in estimates.items()}
    table = by_row(f"Variants of {plugin}", "Model", figures)
    tested = [outcome.compare(e, estimates[reference], observed)[1] for e in estimates.values()]
    note = (
        f"On {rows.sum():,} patients that no variant was fitted on. Tests are against {reference}."
    )
    if skipped := inputs.keys() - possible:
        needed = {f.name for name in skipped for f in inputs[name] if f.required}
        lacking = sorted(needed - {f.name for f in common})
        note += f" {len(skipped)} variants are left out for want of {', '.join(lacking)}."
    note = f"{note} {outcome.caution}".strip()
    body = [[*row, *map(p_value, p.values())] for row, p in zip(table.rows, tested, strict=True)]
    body[0][len(table.headers) :] = []
    headers = [*table.headers, *map(TESTS.__getitem__, tested[0])]
    listed = (
        figure_rows("Variants", label, len(observed), own | as_figures(p))
        for (label, own), p in zip(figures.items(), [{}, *tested[1:]], strict=True)
    )
    part = ReportPart(
        f"Against {outcome}",
        "None of the variants is registered",
        [SIMULATED] if tests.simulated else [],
        [Section("Variants", headers, body, note)],
        target=str(outcome.target),
        figures=list(chain(*listed)),
        draw=partial(outcome.plots, estimates, observed, ()),
    )
    return Variants(table.title, headers, body, note, parts=[part])
