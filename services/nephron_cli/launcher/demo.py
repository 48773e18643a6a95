"""`nephron demo`: the whole system, in a home of its own that is thrown away."""

import os
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import chdir
from typing import Any

import click
from rich.padding import Padding

from nephron import Client
from nephron.runtime.logs import configure_logging
from nephron.runtime.settings import Settings
from nephron_cli.launcher.launch import services
from nephron_cli.output.display import console, grid

_WOMAN = {"age": 60, "sex": "F", "creatinine": "106 umol/L"}
_CHILD = {"age": 11, "sex": "M", "creatinine": "0.9 mg/dL"}
_CLINIC = {"age": 65, "sex": "M", "egfr": "25 mL/min/1.73m2", "pcr": "70 mg/mmol"}
_PANEL = {"creatinine": "0.4 mg/dL", "cystatin_c": "1.5 mg/L", "b2m": "3.4 mg/L", "btp": "1.8 MoM"}
_SESSION = {
    "mode": "single-pass",
    "duration": "4 h",
    "distribution_volume": "18 L",
    "dialysate_phosphate": "0.1 mmol/L",
}
_DIALYSIS = {
    "samples": [
        {"time": f"{hour} h", "phosphate": f"{level} mmol/L", **(_SESSION if hour == 0 else {})}
        for hour, level in enumerate([1.81, 1.3, 1.12, 0.97, 0.99])
    ]
}
_UREA = {
    "bun": "70 mg/dL",
    "bun_post": "21 mg/dL",
    "duration": "4 h",
    "ultrafiltration": "2.5 L",
    "weight": "70 kg",
    "sessions_per_week": 3,
}
_BRIEFLY = {"phosphate-kinetics": ["cs", "ks", "kb", "removed", "removed_low", "removed_high"]}
_SIMULATED = "^(mode|duration|pre_phosphate|post_phosphate|removed)( .*)?$"
_CALLS: list[tuple[str, str, dict[str, Any]]] = [
    ("A published eGFR equation", "ckd-epi-2021-cr", _WOMAN),
    ("The same request again", "ckd-epi-2021-cr", _WOMAN),
    ("ANN-GFR: a trained network, with a 90% prediction interval", "ann-gfr", _WOMAN),
    ("A unit is never guessed", "ckd-epi-2021-cr", _WOMAN | {"creatinine": 106}),
    ("An adult equation refuses a child", "ckd-epi-2021-cr", _CHILD),
    ("The model that it names covers him", "ckid-u25-cr", _CHILD | {"height": "120 cm"}),
    ("KFRE: the risk of kidney failure, from 0 to 1", "kfre-4", _CLINIC | {"region": "other"}),
    (
        "CKD outcomes: the risks of kidney failure and of dying first",
        "ckd-outcomes",
        _CLINIC | {"setting": "kidney-clinic"},
    ),
    (
        "PROGRES-CKD: the two-year risk, and how far the missing values could move it",
        "progres-ckd-24",
        {"setting": "kidney-clinic", "egfr": _CLINIC["egfr"]},
    ),
    ("Panel eGFR: muscle wasting has lowered creatinine", "panel-egfr@research", _PANEL),
    (
        "PK-RRF: residual kidney function on dialysis",
        "pk-rrf@research",
        {"b2m_pre": "18 mg/L", "sessions_per_week": 3},
    ),
    ("Dialysis dose: a formula written as a file", "dialysis-dose", _UREA),
    ("Phosphate kinetics: a posterior from one dialysis session", "phosphate-kinetics", _DIALYSIS),
]


def run_demo() -> None:
    configure_logging("WARNING")
    click.echo("Starting the services; this takes some seconds.")
    with tempfile.TemporaryDirectory(prefix="nephron-demo-") as home, chdir(home):
        # A site's own settings would aim the demo at its real registry.
        for name in [name for name in os.environ if name.upper().startswith("NEPHRON_")]:
            del os.environ[name]
        os.environ.update(NEPHRON_HOME=home, NEPHRON_LOG_LEVEL="WARNING")
        with services(Settings.load(port=0)) as (_, address), Client(address) as client:
            click.echo(f"gRPC gateway on {address}, with {len(client.models())} models")
            click.echo("The patients below are invented.")
            for heading, model, inputs in _CALLS:
                _show(client, heading, model, inputs)
            click.secho("\nA simulation: three patients' phosphate through a treatment", bold=True)
            cohort = client.simulate("phosphate", 3, seed=1).select(_SIMULATED)
            _print_table(cohort.columns, cohort.rows(), indent=2)
    click.echo("\nStopped. Run `nephron up` to keep a gateway running.")


def _show(client: Client, heading: str, model: str, inputs: dict[str, Any]) -> None:
    result = client.score(model, **inputs)
    click.secho(f"\n{heading}", bold=True)
    for row in inputs.get("samples", [inputs]):
        click.echo(f"  {', '.join(f'{name} {value}' for name, value in row.items())}")
    cached = ", from the Redis cache" if result.cached else ""
    click.echo(f"  {result.model} ({result.evidence}{cached})")
    if result.refusal:
        click.echo(f"    refused, {result.refusal}")
        return
    declared = [field.name for field in client.describe(model).outputs]
    names = _BRIEFLY.get(model, [name for name in declared if name in result.outputs])
    units = {name: unit for name, unit in result.units.items() if unit != "1"}
    rows = ((name, f"{_rounded(result[name])} {units.get(name, '')}") for name in names)
    _print_table(("", ""), rows, indent=4)


def _print_table(headers: Sequence[str], rows: Iterable[Sequence[Any]], indent: int) -> None:
    table = grid(headers, ([_rounded(cell) for cell in row] for row in rows))
    console().print(Padding.indent(table, indent))


def _rounded(value: Any) -> Any:
    return f"{value:.4g}" if isinstance(value, float) else value
