import csv
import io
import json

import pytest
from click.testing import CliRunner

from nephron_cli.main import main


@pytest.fixture
def score(home, tmp_path, monkeypatch):
    """Runs `nephron score` on a path, or on text, bytes or a resource put in a file."""
    monkeypatch.setenv("NEPHRON_HOME", str(home))

    def run(content, *arguments, model="ckd-epi-2021-cr"):
        path = content
        if isinstance(content, str | bytes | dict):
            text = json.dumps(content) if isinstance(content, dict) else content
            path = tmp_path / "export.txt"
            path.write_bytes(text.encode() if isinstance(text, str) else text)
        done = CliRunner().invoke(main, ["score", model, *map(str, [path, *arguments])])
        assert isinstance(done.exception, SystemExit | None), done.exception
        if "fhir" not in arguments:
            done.rows = list(csv.DictReader(io.StringIO(done.stdout)))
            done.egfrs = list(map(_egfr_or_reason, done.rows))
        return done

    return run


def _egfr_or_reason(row):
    egfr = row.get("egfr [mL/min/{1.73_m2}]")
    return row["reason"].partition(":")[0] or (egfr and round(float(egfr), 2))
