"""The paper's experiments, on simulated patients. Every figure is the RMSE of log GFR."""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from nephron.arrays import Floats
from nephron_panel_egfr import population
from nephron_panel_egfr.fitting import fit_panel
from nephron_panel_egfr.joint import marker_sets
from nephron_panel_egfr.markers import KNOWN
from nephron_panel_egfr.panel import LogMarkers, Panel
from nephron_panel_egfr.paper_methods import NINE
from nephron_panel_egfr.parameters import METHODS
from nephron_panel_egfr.population import PAPER_SIZE, SimulatedCohort
from nephron_panel_egfr.transfer import transfer

Draws: TypeAlias = np.random.Generator
# Errors for an array of patients by markers, in units of the contamination's size.
Shape: TypeAlias = Callable[[Draws, tuple[int, int]], Floats]

PAPER_SHAPES: dict[str, Shape] = {
    "mean": lambda _, cells: np.ones(cells),
    "variance": lambda draws, cells: draws.normal(0, 1, cells),
    "mean and variance": lambda draws, cells: draws.normal(1, 1, cells),
}
# The mixture's constants were tuned on none of these.
OTHER_SHAPES: dict[str, Shape] = {
    "heavy tails": lambda draws, cells: draws.standard_t(3, cells),
    "skewed": lambda draws, cells: draws.exponential(1, cells),
    "uniform, downwards": lambda draws, cells: draws.uniform(-2, 0, cells),
    "in half the patients": lambda draws, cells: draws.choice([0.0, 2.0], cells),
}
SIZES = (0.5, 1, 2, 4)  # in SDs of the log marker, over all studies
LOCAL_SIZES = (25, 50, 100, 200)
NO_SHIFT = "no shift"


def fit(
    cohort: SimulatedCohort, method: str = "mixture", kept: Sequence[int] = range(len(KNOWN))
) -> Panel:
    markers = [list(KNOWN.values())[position] for position in kept]
    return Panel(fit_panel(markers, LogMarkers.of(cohort.markers[:, kept]), cohort.gfr, method))


def fit_all(cohort: SimulatedCohort) -> dict[str, Panel]:
    return {method: fit(cohort, method) for method in METHODS}


def errors(panel: Panel, cohort: SimulatedCohort) -> Floats:
    """Of every patient: none is refused here."""
    return panel.gfr(LogMarkers.of(cohort.markers)) - cohort.gfr


def rmse(values: Floats) -> float:
    return float(np.sqrt(np.mean(values**2)))


def contaminated(cohort: SimulatedCohort, markers: Any, sizes: Floats) -> SimulatedCohort:
    """`markers` are positions: the same for all, or a row for each patient."""
    logs = cohort.markers.copy()
    logs[np.arange(len(logs))[:, None], markers] += sizes * population.marker_sd()[markers]
    return cohort._replace(markers=logs)


def by_size(
    panels: dict[str, Panel], fresh: SimulatedCohort, draws: Draws, sizes: Sequence[float] = SIZES
) -> pl.DataFrame:
    """Every method, on patients who share the sets of one, two or three markers out evenly."""

    def rows(
        count: int, shape: str, size: float, cohort: SimulatedCohort
    ) -> Iterator[dict[str, Any]]:
        sample = LogMarkers.of(cohort.markers)
        mixed = panels["mixture"].mix(sample)
        for method, panel in panels.items():
            estimates, (low, high) = panel.estimate(sample, mixed), panel.fitted.interval
            missed = estimates.gfr - cohort.gfr
            covered = (low * estimates.sd < -missed) & (-missed < high * estimates.sd)
            case = {"markers": count, "shape": shape, "size": float(size), "method": method}
            yield case | {"rmse": rmse(missed), "bias": missed.mean(), "coverage": covered.mean()}

    table, patients = list(rows(0, "none", 0.0, fresh)), len(fresh.gfr)
    for count in (1, 2, 3):
        sets = np.resize(marker_sets(len(KNOWN), count), (patients, count))
        for name, shape in (PAPER_SHAPES | OTHER_SHAPES).items():
            for size in sizes:
                spoilt = contaminated(fresh, sets, size * shape(draws, (patients, count)))
                table += rows(count, name, size, spoilt)
    return pl.DataFrame(table)


def by_marker(panels: dict[str, Panel], fresh: SimulatedCohort, draws: Draws) -> pl.DataFrame:
    """The paper's Figs 3 and 4, at 2 SDs: each marker, its four pairs, and the strongest three."""
    names = list(KNOWN)
    partners = ("pseudouridine", "creatinine", "tryptophan")
    sets = [[name] for name in names] + [["cystatin_c", partner] for partner in partners]
    sets += [["tryptophan", "phenylacetylglutamine"], ["cystatin_c", "pseudouridine", "b2m"]]
    table = []
    for markers in sets:
        for name, shape in PAPER_SHAPES.items():
            sizes = 2 * shape(draws, (len(fresh.gfr), len(markers)))
            spoilt = contaminated(fresh, list(map(names.index, markers)), sizes)
            table += [
                (" + ".join(markers), name, method, rmse(errors(panel, spoilt)))
                for method, panel in panels.items()
            ]
    return pl.DataFrame(table, ["markers", "shape", "method", "rmse"], orient="row")


def subsets(panel: Panel, fresh: SimulatedCohort) -> pl.DataFrame:
    """Least squares on each of the 255 sets of markers."""
    names, mean, table = list(KNOWN), panel.mean[0], []
    for count in range(1, len(names) + 1):
        for chosen in combinations(names, count):
            kept = np.isin(names, chosen)
            estimates = mean[0] + (fresh.markers - mean[1:])[:, kept] @ panel.joint.of(kept).weights
            table.append((count, " + ".join(chosen), rmse(estimates - fresh.gfr)))
    return pl.DataFrame(table, ["count", "markers", "rmse"], orient="row")


def learning_curves(
    draws: Draws, repeats: int, patients: int, sizes: Sequence[int] = LOCAL_SIZES
) -> pl.DataFrame:
    """Each study in turn is the site, with the other eight as the source. Last, both are all."""
    studies, table = range(len(population.STUDIES)), []
    sites = {f"study {s + 1}": ([s], [o for o in studies if o != s]) for s in studies}
    for site, (local, source) in (sites | {NO_SHIFT: (list(studies), list(studies))}).items():
        parent = fit(population.draw(PAPER_SIZE, draws, source))
        fresh = population.draw(patients, draws, local)
        pairs = np.resize(marker_sets(len(KNOWN), 2), (patients, 2))
        tests = {False: fresh, True: contaminated(fresh, pairs, draws.normal(2, 2, pairs.shape))}
        for size in sizes:
            for repeat in range(repeats):
                few = population.draw(size, draws, local)
                adapted = transfer(parent.fitted, LogMarkers.of(few.markers), few.gfr)
                fits = {"local": fit(few), "transfer": Panel(adapted)}
                for name, panel in (fits | ({} if repeat else {"external": parent})).items():
                    table += [
                        (site, size, name, c, rmse(errors(panel, t))) for c, t in tests.items()
                    ]
    keys = ["site", "patients", "fit", "contaminated"]
    repeated = pl.DataFrame(table, [*keys, "rmse"], orient="row")
    return repeated.group_by(keys, maintain_order=True).mean()


def against_the_nine(table: pl.DataFrame) -> pl.DataFrame:
    """For each case, the mixture beside whichever of the nine did best there."""
    nine = pl.col("rmse").filter(pl.col("method").is_in(NINE)).min()
    mixture = pl.col("rmse").filter(method="mixture").first()
    return (
        table.group_by("markers", "shape", "size", maintain_order=True)
        .agg(nine=nine, mixture=mixture)
        .with_columns(ratio=pl.col("mixture") / pl.col("nine"))
    )
