import json

import pytest
from click.testing import CliRunner

from nephron_cli.main import main


@pytest.fixture
def score(local, tmp_path, monkeypatch):
    """Scores a file at the gateway. The result has the `rows`, and each one's number or reason."""
    monkeypatch.chdir(tmp_path)

    def run(name, *arguments, content=None, model="ckd-epi-2021-cr"):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        as_json = not {"-o", "--format"} & set(arguments)
        command = ["score", model, name, *arguments, *["--format", "json"] * as_json]
        result = CliRunner().invoke(main, [*command, "--server", local.address])
        assert isinstance(result.exception, SystemExit | None), result.exception
        if as_json and result.exit_code < 2:
            result.rows = json.loads(result.stdout)
            result.outcomes = list(map(_outcome, result.rows))
        return result

    return run


def _outcome(row):
    if row["reason"]:
        return row["reason"].partition(":")[0]
    return round(next(v for h, v in row.items() if h.startswith(("egfr [", "risk", "level"))), 2)
