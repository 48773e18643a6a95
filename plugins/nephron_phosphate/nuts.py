"""The other engine: the posterior by Stan's NUTS, which shares no arithmetic with the default."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nephron.runtime import stan
from nephron_phosphate.parameters import Priors
from nephron_phosphate.posterior import Posterior
from nephron_phosphate.sessions import Timeline, first_levels

PROGRAM = Path(__file__).with_name("kinetics.stan")
VARIABLES = ("cs", "ks", "kb", "sigma", "starts")
_SETTINGS: dict[str, Any] = {
    "chains": 4,  # of 1,000 draws, as in the paper
    "parallel_chains": 4,  # so that the timeout, which is each chain's, holds for them all
    "timeout": 25,  # seconds: within a client's default deadline
    "adapt_delta": 0.95,  # smaller steps than Stan's default, which diverge on some patients
    "yielding": True,
}


def infer(timelines: Sequence[Timeline], priors: Priors, **settings: Any) -> Posterior:
    fit = stan.sample(
        PROGRAM, data_of(timelines, priors), VARIABLES, seed=1, **_SETTINGS | settings
    )
    cs, ks, kb, sigma, starts = (fit.draws[name] for name in VARIABLES)
    diagnostics = {"ess": fit.ess, "r_hat": fit.r_hat, "divergences": fit.divergences}
    return Posterior(cs, ks, kb, sigma, starts.T, np.full(len(cs), 1 / len(cs)), diagnostics)


def data_of(timelines: Sequence[Timeline], priors: Priors) -> dict[str, Any]:
    sessions, samples = [], []
    for number, timeline in enumerate(timelines, 1):
        for session in timeline:
            own = {"timeline": number, "begins": session.start, "vd": 0, "cd": 0}
            sessions.append(own | vars(session.treatment))
            rows = sorted(
                (time, site, level)
                for site, taken in enumerate((session.blood, session.bath), 1)
                for time, level in zip(taken.times, taken.levels, strict=True)
            )
            for time, site, level in rows[1:] if session is timeline[0] else rows:
                samples.append(
                    {"session": len(sessions), "site": site, "time": time, "level": level}
                )
    return {
        "timelines": len(timelines),
        "first": first_levels(timelines),
        "sessions": len(sessions),
        "samples": len(samples),
        **{name: [row[name] for row in rows] for rows in (sessions, samples) for name in rows[0]},
        "cs_sd": priors.cs_sd,
        **{
            f"{prior}_{name}": value
            for prior in ("ks", "kb", "noise")
            for name, value in getattr(priors, prior)
        },
    }
