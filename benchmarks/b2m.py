"""The B2M solver beside scipy's LSODA, per patient on one core: python -m benchmarks.b2m

Each contender gives the levels of the steady weekly cycle. LSODA runs as the paper has it, and at
its best: through odeint, with a compiled right-hand side, at the loosest tolerance that stays
within 0.1%, and then also stopping once a week changes little.
"""

import statistics
import time
from functools import partial

import numba
import numpy as np
from scipy.integrate import solve_ivp

from benchmarks.figures import QUICK, record
from nephron.engine.scorer import Scorer
from nephron.simulation.population import Population, read_population
from nephron_pk_rrf.simulator import B2M_SIMULATOR, SPEC
from tests.plugins.pk_rrf.lsoda import by_odeint, dialyse, rates

PATIENTS, PEER_PATIENTS, ROUNDS = 50_000, 40, 1 if QUICK else 5
DAYS = [0, 2, 4]
ALLOWED = 1e-3


def by_solve_ivp(state, minutes, arguments):
    return solve_ivp(rates, (0, minutes), state, "LSODA", args=arguments, rtol=1e-6).y[:, -1]


def cpu_each(work, patients):
    """Seconds of processor time per patient."""
    start = time.thread_time()
    work()
    return (time.thread_time() - start) / patients


def main():
    exact = {"pre_error": "0 %", "post_error": "0 %"}
    population = Population(SPEC.inputs, read_population(B2M_SIMULATOR.population), exact)
    columns, scorer = population.draw(0, 0, PATIENTS), Scorer(B2M_SIMULATOR.estimator)
    solve = partial(scorer.score, columns, PATIENTS, {})
    outputs = solve().spread()
    ours = np.transpose([outputs[name].values[:PEER_PATIENTS] for name in ("b2m_pre", "b2m_post")])
    numbers = {name: c.numbers for name, c in columns.items() if c.numbers is not None}
    patients = [{n: float(v[row]) for n, v in numbers.items()} for row in range(PEER_PATIENTS)]

    def lsoda(**how):
        return lambda: np.array([dialyse(patient, DAYS, **how) for patient in patients])

    def gap(contender):
        return np.abs(contender() / ours - 1).max()

    def loosest(make):
        return next(c for c in map(make, (1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 1e-5)) if gap(c) < ALLOWED)

    compiled = partial(partial, by_odeint, function=numba.njit(rates))
    contenders = {
        "solve_ivp, 13 weeks": lsoda(integrate=by_solve_ivp),
        "odeint at its best, 13 weeks": loosest(lambda t: lsoda(integrate=compiled(tolerance=t))),
        "odeint at its best, stopped early": loosest(
            lambda t: lsoda(integrate=compiled(tolerance=t), settled=3 * ALLOWED)
        ),
    }
    work = [(solve, PATIENTS), *((each, PEER_PATIENTS) for each in contenders.values())]
    rounds = [[cpu_each(*each) for each in work] for _ in range(ROUNDS)]
    own, *others = map(statistics.median, zip(*rounds, strict=True))
    rows = [{"Solver": "Nephron, with validation", "µs a patient": 1e6 * own}]
    for (name, contender), seconds in zip(contenders.items(), others, strict=True):
        figures = {"Nephron is faster by": seconds / own, "Largest gap, %": 100 * gap(contender)}
        rows.append({"Solver": f"LSODA by {name}", "µs a patient": 1e6 * seconds} | figures)
    record("b2m", rows)


if __name__ == "__main__":
    main()
