"""What an analyst would run on a CSV file without Nephron: csv_file.py WAY INPUT OUTPUT."""

import sys


def polars_eager(source, output):
    import polars as pl

    pl.read_csv(source, schema_overrides={"patient_id": pl.String}).write_csv(output)


def polars_streaming(source, output):
    import polars as pl

    pl.scan_csv(source, schema_overrides={"patient_id": pl.String}).sink_csv(output)


def polars_scoring(source, output):
    """The four-variable KFRE outside North America, with Nephron's columns and no checks."""
    import polars as pl

    age, sex, egfr, acr = pl.nth(1), pl.nth(2), pl.nth(3), pl.nth(4)
    hazard = (
        -0.2201 * (age / 10 - 7.036)
        + 0.2467 * ((sex == "M").cast(float) - 0.5642)
        - 0.5567 * (egfr / 5 - 7.222)
        + 0.4510 * (acr.log() - 5.137)
    ).exp()
    texts = {"acr_source": "measured", "status": "ok", "reason": None}
    texts |= {"model": "kfre-4@1", "evidence": "published"}
    pl.scan_csv(source, schema_overrides={"patient_id": pl.String}).with_columns(
        risk_2y=1 - 0.9832**hazard,
        risk_5y=1 - 0.9365**hazard,
        **{name: pl.lit(text, pl.String) for name, text in texts.items()},
    ).sink_csv(output)


def pandas_kfre(source, output):
    """With pyarrow's reader, which is pandas' fastest, at the cost of the leading zeros."""
    import kfre
    import pandas as pd

    table = pd.read_csv(source, engine="pyarrow")
    kfre.add_kfre_risk_col(table, *table.columns[1:], num_vars=4, copy=False).rename(
        columns={"kfre_4var_2year": "risk_2y", "kfre_4var_5year": "risk_5y"}
    ).to_csv(output, index=False)


if __name__ == "__main__":
    way, source, output = sys.argv[1:]
    globals()[way](source, output)
