"""What every version must do, as checks that `nephron plugin check`, pytest and the gate all run.

@pytest.mark.parametrize("check", nephron.conformance.checks("my-plugin"), ids=str)
def test_conforms(check):
    check()
"""

import random
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from nephron.contract.plugin import find_plugin
from nephron.engine.golden import agrees, invent_patients
from nephron.engine.scorer import Scorer
from nephron.engine.version import Model, Version
from nephron.errors import NotFoundError, Refusal
from nephron.outcomes import find_outcome
from nephron.protocol import wire
from nephron.protocol.description import describe, write_description
from nephron.rows import Row, plain, row_of, stack, unstack

__all__ = ["Check", "ConformanceError", "checks", "failures"]

_RESERVED = {"status", "reason", "model", "evidence", "options", "columns", "units", "decimal"}


class ConformanceError(AssertionError):
    """A version breaks one of the rules."""


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise ConformanceError(fault)


def _patients(scorer: Scorer) -> list[Row]:
    invented = islice(invent_patients(scorer.spec), 6 if scorer.spec.slow else 200)
    return [row_of(inputs) for inputs, _ in invented]


def _same(scorer: Scorer, first: Sequence[Row | Refusal], second: Sequence[Row | Refusal]) -> bool:
    a, b = ([o if isinstance(o, Refusal) else plain(o) for o in side] for side in (first, second))
    return agrees(a, b, scorer.tolerance) and agrees(b, a, scorer.tolerance)


def golden_cases(version: Version) -> None:
    version.load()


def complete_spec(version: Version) -> None:
    scorer = version.load()
    spec = scorer.spec
    about = (spec.title, spec.population, spec.citation)
    _require(all(about), "give a title, population and citation")
    options = [option.name for option in spec.options]
    for fields in (spec.inputs, spec.outputs, spec.options):
        names = [field.name for field in fields]
        _require(len(set(names)) == len(names), "two fields have one name")
        for field in fields:
            name = field.name
            is_free = name.isidentifier() and name.islower() and name not in _RESERVED
            _require(is_free, f"rename {name}")
            _require(field.when in ("", *options), f"{name} waits on no option")
            _require(field.instead_of in ("", *names), f"{name} stands in for no input")
            if field.quantity:
                widest = max(map(abs, field.quantity.plausible.ends))
                _require(widest < 1e300, f"{name} needs both plausible ends")
                _require(field.ends[0] < field.ends[1], f"{name} has an empty supported range")
    _require(len(set(spec.targets)) == len(spec.targets), "two outputs have one target")
    for output, target in ((output, output.target) for output in spec.outputs if output.target):
        find_outcome(target)
        fault = f"{output.name} has a target, so it must be a number that is always given"
        _require(output.quantity and output.required and not output.when, fault)
        is_share = output.ends[0] >= 0 and output.ends[1] <= 1
        _require(is_share or not target.years, f"{output.name} must be a risk from 0 to 1")
    write_description(describe(Model("checked", "1", version, scorer)))


def rows_are_independent(version: Version) -> None:
    scorer = version.load()
    patients = _patients(scorer)
    together = scorer.score_rows(patients, {})
    alone = [scorer.score_rows([patient], {})[0] for patient in patients]
    _require(_same(scorer, together, alone), "a patient's answer depends on who else is scored")
    order = random.Random(0).sample(range(len(patients)), len(patients) // 2)
    shuffled = scorer.score_rows([patients[i] for i in order], {})
    _require(_same(scorer, shuffled, [together[i] for i in order]), "the order of patients matters")


def nothing_is_changed(version: Version) -> None:
    scorer = version.load()
    patients = _patients(scorer)
    valid = scorer.validate(stack(patients), len(patients), {})
    before = unstack(valid.columns, valid.size)
    first = scorer.run(valid.columns, valid.size, {}).outcomes()
    _require(unstack(valid.columns, valid.size) == before, "it writes to its inputs")
    second = scorer.run(valid.columns, valid.size, {}).outcomes()
    _require(_same(scorer, first, second), "a second call gives other answers")


def range_ends_are_handled(version: Version) -> None:
    """Checks that the ends of each range, and a missing input, do not make the plugin raise."""
    scorer = version.load()
    example = row_of(scorer.spec.example)
    for field in scorer.spec.inputs:
        if field.quantity:
            ends = [example | {field.name: (end, field.unit)} for end in field.ends]
            scorer.score_rows(ends, {})
        if not field.required:
            without = {name: cell for name, cell in example.items() if name != field.name}
            scorer.score_rows([without], {})


def survives_storage_and_the_wire(version: Version) -> None:
    with tempfile.TemporaryDirectory() as folder:
        version.write(path := Path(folder, "version.json"))
        scorer = Version.read(path).load()
    patients = _patients(scorer)
    request = wire.batch_request("checked", stack(patients), {})
    answers = scorer.score(*wire.read_columns(request.inputs), {})
    response = wire.batch_response(Model("checked", "1", version, scorer), answers)
    received = wire.read_answers(response)
    _require(
        _same(scorer, received.outcomes(), version.load().score_rows(patients, {})),
        "answers change",
    )


RULES: Sequence[Callable[[Version], None]] = (
    golden_cases,
    complete_spec,
    rows_are_independent,
    nothing_is_changed,
    range_ends_are_handled,
    survives_storage_and_the_wire,
)


@dataclass(frozen=True)
class Check:
    """One `rule` for one `version` of `model`. Calling it raises if the rule is broken."""

    model: str
    version: Version
    rule: Callable[[Version], None]

    def __call__(self) -> None:
        self.rule(self.version)

    def __str__(self) -> str:
        return f"{self.model}: {self.rule.__name__.replace('_', ' ')}"

    def failure(self) -> str | None:
        try:
            self()
        except Exception as error:
            return f"{self}: {error}"
        return None


def checks(plugin: str, **versions: Version) -> list[Check]:
    """The checks of `versions`, and of those that `plugin` bundles. NotFoundError if none."""
    folder = find_plugin(plugin).bundled
    found = {
        path.stem: Version.read(path) for path in sorted(folder.glob("*.json") if folder else ())
    }
    if not (found := found | versions):
        raise NotFoundError("no_versions", f"plugin {plugin} bundles no version to check")
    return [Check(name, version, rule) for name, version in found.items() for rule in RULES]


def failures(name: str, version: Version) -> list[str]:
    """What `version`, called `name`, gets wrong: a sentence for each broken rule."""
    return list(filter(None, (Check(name, version, rule).failure() for rule in RULES)))
