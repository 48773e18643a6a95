"""Runs an estimator between two checks: intake for what goes in, and again for what comes out."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nephron.contract.columns import Column, Columns, Table, join, keep
from nephron.contract.plugin import Estimator, Patients
from nephron.contract.refusals import Refusals
from nephron.contract.spec import Field
from nephron.engine.body_surface import taking_height_and_weight
from nephron.engine.intake import Shape, validate
from nephron.errors import InvalidRequestError, NephronError, Reason, Refusal, UnusableVersionError
from nephron.rows import Row, plain, stack, unstack

log = logging.getLogger(__name__)

# The option that picks another way to the same answer, which may be slow or need an installation.
# Golden cases never give it, and in a server each engine has threads of its own.
ENGINE = "engine"


@dataclass(frozen=True)
class Batch:
    """Clean columns for the accepted patients only, and who was refused."""

    columns: Columns
    refusals: Refusals

    @classmethod
    def without_refused(cls, columns: Columns, refusals: Refusals) -> "Batch":
        return cls(keep(columns, refusals.accepted) if refusals else columns, refusals)

    @classmethod
    def joined(cls, batches: Sequence["Batch"]) -> "Batch":
        """One batch of all their patients, in order."""
        refusals, done = Refusals(sum(batch.refusals.size for batch in batches)), 0
        for batch in batches:
            refusals.absorb(batch.refusals, done + np.arange(batch.refusals.size))
            done += batch.refusals.size
        return cls(join([batch.columns for batch in batches]), refusals)

    @property
    def size(self) -> int:
        """How many patients are accepted."""
        refused = np.count_nonzero(self.refusals.codes) if self.refusals else 0
        return self.refusals.size - int(refused)

    def then(self, later: "Batch") -> "Batch":
        """Joins this step to a later one that saw only the accepted patients."""
        if not self.refusals:
            return later
        self.refusals.absorb(later.refusals, np.flatnonzero(self.refusals.accepted))
        return Batch(later.columns, self.refusals)

    def also(self, earlier: Refusals) -> "Batch":
        """Refuses more of the same patients, for causes that take precedence."""
        if not earlier:
            return self
        earlier.absorb(self.refusals, np.arange(earlier.size))
        return Batch(keep(self.spread(), earlier.accepted), earlier)

    def spread(self) -> Columns:
        """The columns with a row for every patient, missing where refused."""
        if not self.refusals:
            return self.columns
        accepted = self.refusals.accepted
        return {name: column.spread(accepted) for name, column in self.columns.items()}

    def outcomes(self) -> list[Row | Refusal]:
        """Each patient's row or refusal, in order."""
        rows = iter(unstack(self.columns, self.size))
        return [refusal or next(rows) for refusal in self.refusals.tolist()]


class Scorer:
    """An estimator with its checks: `validate` for inputs, and `run` for the model and outputs."""

    def __init__(self, estimator: Estimator) -> None:
        estimator = taking_height_and_weight(estimator)
        self.spec, self.tolerance = estimator.spec, estimator.tolerance
        self.shape = Shape(self.spec.inputs, self.spec.ignored)
        self._score = estimator.score

    def read_options(self, given: Row) -> Row:
        """Validates a request's options, or raises InvalidRequestError."""
        return read_choices(self.spec.options, given, "option")

    def validate(self, columns: Columns, size: int, options: Row) -> Batch:
        """Converts and checks the inputs, and sets refused patients aside."""
        return Batch.without_refused(*validate(in_use(self.spec.inputs, options), columns, size))

    def run(self, columns: Columns, size: int, options: Row) -> Batch:
        """Scores patients who have passed validation."""
        fields = in_use(self.spec.outputs, options)
        if not size:
            return Batch(*validate(fields, {}, 0))
        patients = Patients(columns, size, plain(options))
        try:
            # An overflow needs no warning: its result is refused below.
            with np.errstate(all="ignore"):
                returned = self._score(patients)
            given = {field.name: Column.of(returned[field.name]) for field in fields}
            outputs, faults = validate(fields, _in_own_units(fields, given, size), size)
        except UnusableVersionError:  # something is not installed, which the caller can mend
            raise
        except Exception:
            log.exception("the plugin behind %r failed", self.spec.title)
            raise NephronError("plugin_failed", "the model failed; see the log") from None
        for refusal, rows in faults.groups():
            patients.refusals.add(rows, _of_result(refusal))
        return Batch.without_refused(outputs, patients.refusals)

    def score(self, columns: Columns, size: int, options: Row) -> Batch:
        """Validates and scores columns, with options that `read_options` has checked."""
        return self.finish(self.validate(columns, size, options), options)

    def finish(self, valid: Batch, options: Row) -> Batch:
        """Scores a batch's valid patients, and keeps its refusals."""
        return valid.then(self.run(valid.columns, valid.size, options))

    def score_rows(self, rows: Sequence[Row], options: Row) -> list[Row | Refusal]:
        """The whole path, from rows and options as a caller gave them."""
        return self.score(self.stack(rows), len(rows), self.read_options(options)).outcomes()

    def stack(self, rows: Sequence[Row]) -> Columns:
        """A caller's rows as columns, if the model knows their fields."""
        for row in rows:
            self.shape.check_row(row)
        return stack(rows)


def read_choices(fields: Sequence[Field], given: Row, word: str) -> Row:
    """Validates options or settings. A bad one is an error, as it concerns every patient."""
    if not given:
        return given
    Shape(fields).check_row(given)
    optional = [replace(field, required=False) for field in fields]
    (choices,) = Batch.without_refused(*validate(optional, stack([given]), 1)).outcomes()
    if isinstance(choices, Refusal):
        raise InvalidRequestError(choices.reason, f"{word} {choices.message}", choices.field)
    return choices


def in_use(fields: Sequence[Field], options: Row) -> list[Field]:
    """The fields that apply under these options."""
    return [f for f in fields if not f.when or options.get(f.when, ("no", ""))[0] != "no"]


def _in_own_units(fields: Sequence[Field], columns: Columns, size: int) -> Columns:
    """Checks the shape of a plugin's outputs, and labels them with the spec's units."""
    labelled = {}
    for field in fields:
        column = columns[field.name]
        if len(column) != size or bool(field.series) != (column.table is not None):
            raise ValueError("an output has the wrong shape")
        if field.quantity:
            column = Column(column.numbers, column.texts, unit=field.unit)
        elif (table := column.table) is not None:
            samples = _in_own_units(field.fields, table.columns, int(table.lengths.sum()))
            column = Column(table=Table(table.lengths, samples))
        labelled[field.name] = column
    return labelled


def _of_result(refusal: Refusal) -> Refusal:
    if refusal.reason == Reason.UNSUPPORTED:
        return refusal
    message = f"these inputs give no plausible {refusal.field}; check them and their units"
    return Refusal(Reason.IMPLAUSIBLE_RESULT.value, refusal.field, message)
