import polars as pl

from nephron.tables.formats.parquet import open_folder


def test_a_subfolder_stands_for_a_column_of_text(tmp_path):
    for name in ("site=007/ward%20no=a%2Fb", "site=__HIVE_DEFAULT_PARTITION__/ward%20no=1"):
        (tmp_path / name).mkdir(parents=True)
        pl.DataFrame({"age": [60]}).write_parquet(tmp_path / name / "n=1.parquet")
    table = pl.concat(open_folder(tmp_path)[1])
    assert table.columns == ["age", "site", "ward no"]
    assert table.rows() == [(60, "007", "a/b"), (60, None, "1")]
