"""Refits urea clearance over GFR on a site's patients: python -m nephron_pk_rrf.urea_ratio FILE"""

import sys
from dataclasses import replace
from pathlib import Path

import click
import numpy as np

from nephron import Field, NephronError, Range
from nephron.arrays import Floats
from nephron.quantities import CLEARANCE
from nephron.recipes import Cohort, check_enough, check_faults
from nephron.residual import MEASURED_CLEARANCE
from nephron.runtime import stan
from nephron.validation.support import unusable
from nephron_pk_rrf.quantities import PUBLISHED_UREA_RATIO, RRF

PROGRAM = Path(__file__).with_name("clearances.stan")
PARAMETERS = ("alpha_u", "beta_u", "sigma_u", "alpha_c", "beta_c", "sigma_c", "sigma_rrf")
LEAST_PATIENTS = 20

_ROUNDING = 0.05  # mL/min
_FIELDS = [
    Field(replace(CLEARANCE, name="creatinine_clearance", plausible=Range(0, 60))),
    Field(replace(RRF, name="gfr")),
    *(Field(replace(RRF, name=f"gfr_{number}"), required=False) for number in (2, 3)),
]


def read(cohort: Cohort) -> tuple[Floats, dict[str, int]]:
    """A row for each patient, with the program's five columns; and who is left out, by cause."""
    records = cohort.read(MEASURED_CLEARANCE, _FIELDS)
    valid = records.validate(_FIELDS)
    clean, refusals = valid.spread(), valid.refusals
    refusals.absorb(records.unlabelled, np.arange(records.size))
    check_faults(records, refusals)
    table = np.column_stack([records.observed, *(clean[field.name].values for field in _FIELDS)])
    # Their zeros are exact, and would pass for precise measurements.
    anuric = refusals.accepted & (records.observed == 0)
    usable = refusals.accepted & ~anuric
    rows = records.one_each(usable)
    more = {"anuric": anuric.sum(), "further rows of one patient": (usable & ~rows).sum()}
    left_out = refusals.counts() | {cause: int(count) for cause, count in more.items() if count}
    check_enough(records, rows, (LEAST_PATIENTS, 0), "to fit on", left_out)
    clearances, gfr = np.column_stack([np.ones(rows.sum()), table[rows, :2]]), table[rows, 2]
    if np.std(gfr - clearances @ np.linalg.lstsq(clearances, gfr)[0]) < _ROUNDING:
        message = "gfr is computed from the two clearances; give one measured with a tracer"
        raise unusable(message, "gfr")
    return table[rows], left_out


def posterior(table: Floats, seed: int = 0) -> dict[str, Floats]:
    """Draws of each of PARAMETERS. NaN in `table` is a measurement that was not made."""
    table = table[np.lexsort(table.T)]  # in any file order
    data = {"N": len(table), "y": np.nan_to_num(table), "observed": 1.0 * ~np.isnan(table)}
    fit = stan.sample(PROGRAM, data, PARAMETERS, seed=seed, chains=4, adapt_delta=0.95, timeout=600)
    if not (fit.r_hat < 1.01 and fit.ess > 400 and fit.divergences <= 4):
        message = (
            f"the chains cannot be trusted (R-hat {fit.r_hat:.3f}, {fit.ess:.0f} effective draws, "
            f"{fit.divergences} divergences); check the columns, or add patients"
        )
        raise stan.SamplingError("stan_failed", message)
    return dict(fit.draws)


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--decimal", type=click.Choice([".", ","]), help="The file's decimal mark.")
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
def main(file: Path, decimal: str | None, seed: int) -> None:
    """Fit Equation 1 to urea_clearance, creatinine_clearance, gfr and any gfr_2 and gfr_3.

    Each needs the unit mL/min in its header.
    """
    try:
        table, left_out = read(Cohort(file, decimal=decimal or ""))
        draws = posterior(table, seed)
    except NephronError as error:
        click.echo(f"nephron: {error}", err=True)
        sys.exit(2)
    click.echo(f"{len(table):,} patients")
    for cause, count in left_out.items():
        click.echo(f"{count:,} left out, {cause}")
    for name, own in draws.items():
        low, high = np.quantile(own, (0.025, 0.975))
        click.echo(f"{name:<10}{own.mean():7.3f} ({low:.3f} to {high:.3f})")
    if np.prod(np.quantile(draws["alpha_u"], (0.025, 0.975))) > 0:
        click.echo("alpha_u is clearly not 0, so no single ratio describes these patients")
    else:
        click.echo(f"urea_ratio={draws['beta_u'].mean():.3f}; published: {PUBLISHED_UREA_RATIO}")


if __name__ == "__main__":
    main()
