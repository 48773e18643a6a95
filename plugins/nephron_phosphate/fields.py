"""The model's inputs, options and outputs."""

from dataclasses import replace

from nephron import ENGINE, Category, Field, Quantity, Range, Series, Text, flag, quantities

SINGLE_PASS, MULTIPLE_PASS = "single-pass", "multiple-pass"
_MMOL_L_PER_MG_DL = 1 / quantities.PHOSPHATE.conversions["mmol/L"]
_ANY_LEVEL = Range(0, 10)


def level(name: str, description: str, plausible: Range = _ANY_LEVEL) -> Quantity:
    conversions = {"mg/dL": _MMOL_L_PER_MG_DL, "mg/L": _MMOL_L_PER_MG_DL / 10, "umol/L": 0.001}
    return Quantity(name, description, "mmol/L", plausible, conversions)


def clearance(name: str, description: str, plausible: Range) -> Quantity:
    return Quantity(name, description, "L/h", plausible, {"mL/min": 0.06})


def hours(name: str, description: str, plausible: Range) -> Quantity:
    return Quantity(name, description, "h", plausible, {"min": 1 / 60, "d": 24})


MODE = Category(
    "mode",
    "Whether the dialysate is used once, or goes round through a bath",
    (SINGLE_PASS, MULTIPLE_PASS),
    {
        spelling: mode
        for mode, short in ((SINGLE_PASS, "SP"), (MULTIPLE_PASS, "MP"))
        for spelling in (short, *(mode.replace("-", gap) for gap in (" ", "_", "")))
    },
)
DURATION = hours("duration", "How long the treatment lasts", Range(0.5, 12))
DISTRIBUTION_VOLUME = Quantity(
    "distribution_volume",
    "Vb: extracellular volume, plasma included. Not total body water",
    "L",
    Range(4, 50),
    {"mL": 0.001},
)
WEIGHT = replace(
    quantities.WEIGHT, description="Body weight, only to check distribution_volume", loinc=()
)
DIALYSATE_VOLUME = Quantity(
    "dialysate_volume", "Vd: the bath of a multiple pass", "L", Range(2, 500), {"mL": 0.001}
)
DIALYSATE_PHOSPHATE = level(
    "dialysate_phosphate",
    "Single pass: Cd, the mean of the dialyser's inlet and outlet. Multiple pass: a bath sample",
)
CD = level("dialysate_phosphate", "Cd: the mean of the dialyser's inlet and outlet", Range(0, 1))
SESSION = Text("session", "Names the session. Not needed if there is only one")
SESSION_START = hours(
    "session_start", "When the session began, which makes sessions consecutive", Range(0, 744)
)
TIME = hours("time", "Since the session began. Past the duration, it is a rebound", Range(0, 96))
PHOSPHATE = replace(
    level("phosphate", "Serum or plasma phosphate", Range(0.05, 8)),
    loinc=quantities.PHOSPHATE.loinc,
)
SAMPLES = Series(
    "samples",
    "Timed samples. What describes a session may stand on just one of its samples",
    [
        Field(TIME),
        *(
            Field(kind, required=False)
            for kind in (
                *(PHOSPHATE, DIALYSATE_PHOSPHATE, SESSION, SESSION_START),
                *(MODE, DURATION, DISTRIBUTION_VOLUME, DIALYSATE_VOLUME, WEIGHT),
            )
        ),
    ],
)
INPUTS = [Field(SAMPLES), quantities.adult_if_given("its priors are adults'")]

CS = level("cs", "Cs: phosphate in the body's store")
KS = clearance("ks", "Ks: clearance from the store to the blood", Range(0, 60))
KB = clearance("kb", "Kb: clearance from the blood to the dialysate", Range(0, 60))
SIGMA = level("sigma", "The SD of a measurement about the curve")
REMOVED = Quantity("removed", "Phosphate removed by the treatment", "mmol", Range(-100, 1000))
LOWEST = level("lowest", "The lowest blood level during the treatment")
REBOUND = level("rebound", "The blood level one hour after the treatment ends")
CURVE = flag("curve", "Give the curve, through the rebound")

WHAT_IF = [
    replace(kind, name=f"what_if_{name}", description=f"Predict for {about}")
    for name, kind, about in (
        ("duration", DURATION, "this duration"),
        ("clearance", replace(KB, plausible=Range(1, 24)), "this Kb"),
        ("mode", MODE, "this mode"),
        ("dialysate_phosphate", CD, "this Cd, in a single pass"),
        ("dialysate_volume", DIALYSATE_VOLUME, "this bath, in a multiple pass"),
    )
]
_ENGINE = Category(ENGINE, "What computes the posterior", ("default", "stan"))
OPTIONS = [Field(kind, required=False) for kind in (CURVE, *WHAT_IF, _ENGINE)]


def _with_interval(kind: Quantity, *, sd: bool = False) -> list[Field]:
    parts = {"sd": "Posterior SD"} if sd else {}
    parts |= {"low": "Lower 95% limit", "high": "Upper 95% limit"}
    extras = (
        replace(kind, name=f"{kind.name}_{suffix}", description=f"{about} of {kind.name}")
        for suffix, about in parts.items()
    )
    return [Field(each) for each in (kind, *extras)]


def _number(name: str, description: str, plausible: Range, whole: bool = False) -> Field:
    return Field(Quantity(name, description, "1", plausible, whole=whole))


PAIRS = (("cs", "ks"), ("cs", "kb"), ("ks", "kb"))
_PLACE = [
    Field(hours("time", "Since the session began, or the first consecutive one", Range(0, 1000))),
    Field(replace(SESSION, description="The session's name"), required=False),
    Field(Category("site", "Where the phosphate is", ("blood", "bath"))),
]
SERIES = [
    Series(
        "curve",
        "The fitted curve, with its 95% band",
        [
            *_PLACE,
            *_with_interval(level("phosphate", "Fitted level in the blood, and any bath")),
            Field(level("phosphate_measured", "The sample taken then, if any"), required=False),
        ],
    ),
    Series(
        "residuals",
        "How far each sample lies from the curve",
        [*_PLACE, Field(level("residual", "Measured minus fitted", Range(-10, 10)))],
    ),
]
OUTPUTS = [
    *(field for kind in (CS, KS, KB, SIGMA) for field in _with_interval(kind, sd=True)),
    *(
        _number(f"{a}_{b}_correlation", f"Posterior correlation of {a} and {b}", Range(-1, 1))
        for a, b in PAIRS
    ),
    *(
        _number(
            f"{name}_narrowing",
            f"1 - posterior SD / prior SD. Near 0, {name} is mostly its prior",
            Range(-100, 1),
        )
        for name in ("cs", "ks", "kb")
    ),
    Field(level("rmse", "Root mean square gap between the measurements and the fitted curve")),
    _number("measurements", "Blood and bath samples used", Range(0, 1000), whole=True),
    *(field for kind in (REMOVED, LOWEST, REBOUND) for field in _with_interval(kind)),
    Field(Text("last_session", "The session that those three are for, if it has a name"), False),
    # Repeated, so that a saved prediction says what it assumed.
    *(Field(replace(kind, description="The option, as given"), when=kind.name) for kind in WHAT_IF),
    _number("ess", "Effective sample size of the posterior's draws", Range(0, 1e6)),
    *(
        replace(field, required=False, when=ENGINE)
        for field in (
            _number("r_hat", "Stan's worst R-hat", Range(0, 100)),
            _number("divergences", "Stan's divergent transitions", Range(0, 1e6), whole=True),
        )
    ),
    *(Field(series, when=CURVE.name) for series in SERIES),
]
