"""Reads and writes tables as CSV, JSON, workbooks and Parquet."""
