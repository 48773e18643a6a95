"""Runs the paper's experiments on simulated patients: python -m nephron_panel_egfr FOLDER"""

from pathlib import Path

import click
import numpy as np
import polars as pl

from nephron_panel_egfr import population
from nephron_panel_egfr.research import experiments, plots


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--patients", type=click.IntRange(200, 100_000), default=11_200, help="To test on.")
@click.option("--repeats", type=click.IntRange(1, 1000), default=30, help="Of each local fit.")
@click.option("--seed", type=click.IntRange(0), default=0)
def main(folder: Path, patients: int, repeats: int, seed: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    draws = np.random.default_rng(seed)
    panels = experiments.fit_all(population.draw(population.PAPER_SIZE, draws))
    fresh = population.draw(patients, draws)

    def save(name: str, table: pl.DataFrame, plot: plots.Plot) -> pl.DataFrame:
        table.write_csv(folder / f"{name}.csv", float_precision=4)
        figure = plot(table)
        figure.suptitle("RMSE of log GFR, on simulated patients")
        figure.savefig(folder / f"{name}.png", dpi=110)
        click.echo(f"wrote {folder / name}.csv and .png")
        return table

    save("subsets", experiments.subsets(panels["mixture"], fresh), plots.subsets)
    save("markers", experiments.by_marker(panels, fresh, draws), plots.by_marker)
    cases = save("sizes", experiments.by_size(panels, fresh, draws), plots.by_size)
    curves = experiments.learning_curves(draws, repeats, patients // 4)
    save("learning", curves, plots.learning_curves)

    ratios = experiments.against_the_nine(cases.filter(pl.col("markers") > 0))
    shift = pl.col("site") != experiments.NO_SHIFT
    shifted = curves.group_by("patients", "contaminated", "fit", shift=shift, maintain_order=True)
    with pl.Config(tbl_rows=-1, float_precision=3, tbl_hide_column_data_types=True):
        click.echo("\nOn clean patients")
        click.echo(cases.filter(markers=0).select("method", "rmse", "coverage"))
        click.echo("\nThe mixture's RMSE over that of the best of the nine, by size in SDs")
        click.echo(ratios.pivot("size", index=["markers", "shape"], values="ratio"))
        click.echo("\nMean RMSE of the fits at a site")
        click.echo(shifted.agg(pl.mean("rmse")).pivot("fit", values="rmse"))


if __name__ == "__main__":
    main()
