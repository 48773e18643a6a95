"""Agreement between estimated and measured GFR. An error is the estimate minus the measurement."""

import numpy as np
import scipy

from nephron.contract.columns import Floats, Indices, Mask
from nephron.gfr import category_of
from nephron.statistics import CONFIDENCE, Figure, Figures

MEASURES = ("bias", "iqr", "p10", "p30", "rmse_log", "same_category")
_PERCENTAGES = ("p10", "p30", "same_category")
RESAMPLES = 2000
MOST_DRAWN = 10_000  # patients in a resample; scipy's bootstrap can only draw them all
_VALUES_AT_ONCE = 500_000


def within(estimated: Floats, measured: Floats, share: float) -> Mask:
    # The margin keeps an error of exactly 30% inside, however it rounds.
    return np.less_equal(np.abs(estimated - measured), (share + 1e-12) * measured)


def _per_patient(estimated: Floats, measured: Floats) -> Floats:
    """Each patient's error, and then what the other measures are means of."""
    hits = [within(estimated, measured, 0.1), within(estimated, measured, 0.3)]
    hits.append(category_of(estimated) == category_of(measured))
    return np.array(
        [estimated - measured, np.log(estimated / measured) ** 2, *np.multiply(hits, 100)]
    )


def _summarise(parts: Floats, resamples: Indices) -> Floats:
    """A row for each of MEASURES, with a column for each resample."""
    errors, size = np.sort(parts[0].take(resamples)), resamples.shape[-1]
    # Sorting and interpolating is several times faster than np.percentile.
    places = (size - 1) * np.array([0.25, 0.5, 0.75])
    below, above = (errors[..., end(places).astype(int)] for end in (np.floor, np.ceil))
    lower, median, upper = (below + (above - below) * (places % 1)).T
    squares, p10, p30, same = (part.take(resamples).mean(axis=-1) for part in parts[1:])
    return np.array([median, upper - lower, p10, p30, np.sqrt(squares), same])


def measures(estimated: Floats, measured: Floats) -> dict[str, float]:
    values = _summarise(_per_patient(estimated, measured), np.arange(len(measured)))
    return dict(zip(MEASURES, values.tolist(), strict=True))


def accuracy(measured: Floats, estimated: Floats, minus: Floats | None = None) -> Figures:
    """The measures of `estimated`, less those of a second estimate if one is given."""
    own = _per_patient(estimated, measured)
    other = None if minus is None else _per_patient(minus, measured)

    def statistic(resamples: Indices) -> Floats:
        return _summarise(own, resamples) - (0 if other is None else _summarise(other, resamples))

    size, drawn = len(measured), min(len(measured), MOST_DRAWN)
    value = statistic(np.arange(size))
    draws, batch = np.random.default_rng(0), _VALUES_AT_ONCE // drawn
    shapes = ((min(batch, RESAMPLES - done), drawn) for done in range(0, RESAMPLES, batch))
    resampled = np.concatenate([statistic(draws.integers(size, size=s)) for s in shapes], axis=-1)
    if drawn == size:
        ends = np.quantile(resampled, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2], axis=-1)
    else:  # a standard error falls with the root of the number of patients
        error = resampled.std(axis=-1) * np.sqrt(drawn / size)
        ends = np.array([value + z * error for z in scipy.stats.norm.interval(CONFIDENCE)])
    figures = np.stack([value, *ends], axis=-1).tolist()
    found = {name: Figure(*figure) for name, figure in zip(MEASURES, figures, strict=True)}
    for name in _PERCENTAGES if minus is None else ():
        if found[name].value in (0, 100):  # every resample agrees, which is no certainty
            found[name] = percentage(np.full(size, found[name].value == 100))
    return found


def wilcoxon(first: Floats, second: Floats) -> float:
    """The two-sided p of the signed-rank test."""
    same = np.array_equal(first, second)
    return 1.0 if same else float(scipy.stats.wilcoxon(first, second).pvalue)


def mcnemar(first: Mask, second: Mask) -> float:
    """The two-sided p of the exact test."""
    only_first, discordant = int((first & ~second).sum()), int((first ^ second).sum())
    return float(scipy.stats.binomtest(only_first, discordant).pvalue) if discordant else 1.0


def percentage(hits: Mask) -> Figure:
    """The percentage of `hits`, with Wilson's interval."""
    test = scipy.stats.binomtest(int(hits.sum()), len(hits))
    low, high = test.proportion_ci(CONFIDENCE, "wilson")
    return Figure(100 * float(hits.mean()), 100 * float(low), 100 * float(high))
