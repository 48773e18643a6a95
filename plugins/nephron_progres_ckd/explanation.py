"""Why a patient has this risk, and which test to order next."""

from collections.abc import Collection

import numpy as np

from nephron import Category, Field, Labels, Quantity, Range, Series, Table, Text, flag
from nephron.arrays import Floats, Indices
from nephron_progres_ckd.network import NaiveBayes
from nephron_progres_ckd.variables import KINDS

_VARIABLE = Field(Text("variable", "The input's name"))
_IMPACT = Quantity(
    "impact",
    "Normalised likelihood: above 1 raises the risk",
    "1",
    Range(0, 1e9),
    unit_implied=True,
)
_INFORMATION = Quantity(
    "information", "Expected fall in entropy, in nats", "1", Range(0, 1), unit_implied=True
)
_FINDINGS = Series(
    "findings",
    "What was known, the most telling first",
    [_VARIABLE, Field(Text("finding", "The word, or the bin, that it fell in")), Field(_IMPACT)],
)
_NEXT_TESTS = Series(
    "next_tests", "What was missing, the most informative first", [_VARIABLE, Field(_INFORMATION)]
)
EXPLAIN = Field(flag("explain", "Also give findings and next_tests"), required=False)
EXPLANATIONS = [Field(kind, required=False, when="explain") for kind in (_FINDINGS, _NEXT_TESTS)]


class Explanation:
    """Filled in network by network, with a row for each patient and a column for each variable."""

    def __init__(self, size: int, networks: Collection[NaiveBayes]) -> None:
        self._names = [name for name in KINDS if any(name in n.nodes for n in networks)]
        self._impact, self._information = np.full((2, size, len(self._names)), np.nan)
        self._finding, self._words = np.zeros(self._impact.shape, np.intp), list[str]()

    def add(
        self, network: NaiveBayes, rows: Indices, bins: dict[str, Indices], risk: Floats
    ) -> None:
        for name, own in bins.items():
            column, words = self._names.index(name), _words(name, network.nodes[name].cuts)
            known = own < len(words)
            self._impact[rows[known], column] = network.impacts(name)[own[known]]
            self._finding[rows[known], column] = own[known].astype(np.intp) + len(self._words)
            self._words += words
            self._information[rows[~known], column] = network.information(name, risk[~known])

    def tables(self) -> dict[str, Table]:
        lengths, cells = _ranked(np.abs(np.log(self._impact)))
        findings = Table.of(
            lengths,
            variable=Labels(self._names, cells[1]),
            finding=Labels(self._words, self._finding[cells]),
            impact=self._impact[cells],
        )
        lengths, cells = _ranked(self._information)
        tests = Table.of(
            lengths, variable=Labels(self._names, cells[1]), information=self._information[cells]
        )
        return {"findings": findings, "next_tests": tests}


def _ranked(scores: Floats) -> tuple[Indices, tuple[Indices, Indices]]:
    """How many scores each patient has, and where they are, from the largest down."""
    order = np.argsort(-scores, axis=1, kind="stable")
    present = ~np.isnan(np.take_along_axis(scores, order, axis=1))
    return present.sum(axis=1), (np.nonzero(present)[0], order[present])


def _words(name: str, cuts: list[float]) -> list[str]:
    if isinstance(kind := KINDS[name], Category):
        return list(kind.values)
    ends = zip([None, *cuts], [*cuts, None], strict=True)
    return [Range(at_least=low, below=high).describe(kind.unit) for low, high in ends]
