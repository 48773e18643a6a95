"""Reads a naive Bayes network from a Hugin .net or a BIF file, through pgmpy."""

from pathlib import Path
from typing import Any, Literal

import numpy as np

from nephron import Category, Parameters
from nephron.contract.strict import Strict
from nephron_progres_ckd.network import Labelling, NaiveBayes, Node, ProgresParameters
from nephron_progres_ckd.trainer import EGFR_BELOW
from nephron_progres_ckd.variables import KINDS


class _Mapping(Strict):
    """What a node of the file is. Its states say nothing reliable of units or order."""

    variable: str
    # For a number: its states from the lowest up. For a category: the state of each word.
    states: list[str] | dict[str, str]
    cuts: tuple[float, ...] = ()
    unit: str = ""


class _Recipe(Strict):
    file: str
    months: Literal[6, 24]
    summary: Literal["latest", "mean"]
    outcome: str
    event: str  # the outcome's state
    nodes: dict[str, _Mapping]
    labelling: Labelling = "paper"
    notes: tuple[str, ...] = ()


def import_network(folder: Path, given: Parameters) -> Parameters:
    if "file" not in given:
        return {**given, "bounds": given.get("bounds", "any-supplied")}
    from pgmpy.readwrite import BIFReader, NETReader

    recipe = _Recipe.model_validate(given)
    reader = NETReader if recipe.file.lower().endswith(".net") else BIFReader
    model = reader(string=(folder / recipe.file).read_text("utf-8-sig")).get_model()
    if set(model.edges) != {(recipe.outcome, node) for node in recipe.nodes}:
        raise ValueError(
            f"the network must have an arrow from {recipe.outcome} to each of the nodes that are "
            f"mapped, and no other; it has {sorted(model.edges)}"
        )
    outcome = model.get_cpds(recipe.outcome)
    states = outcome.state_names[recipe.outcome]
    if len(states) != 2 or recipe.event not in states:
        raise ValueError(f"{recipe.outcome} needs two states, one of them {recipe.event!r}")
    event = states.index(recipe.event)
    nodes = {
        m.variable: _node(name, m, model.get_cpds(name), event) for name, m in recipe.nodes.items()
    }
    if len(nodes) < len(recipe.nodes) or "egfr" not in nodes:
        raise ValueError("one node must be egfr, and no two may be the same variable")
    network = NaiveBayes(
        prior=outcome.values[event], egfr=(1, EGFR_BELOW[recipe.months]), nodes=nodes
    )
    caution = "Its risks are the network's own, uncalibrated, and so likely too extreme."
    fitted = ProgresParameters(
        months=recipe.months,
        summary=recipe.summary,
        networks={"any": network},
        notes=[*recipe.notes, caution],
        labelling=recipe.labelling,
        bounds="any-supplied",
    )
    return fitted.model_dump(mode="json")


def _node(name: str, mapping: _Mapping, table: Any, event: int) -> Node:
    if not (kind := KINDS.get(mapping.variable)):
        raise ValueError(f"there is no variable {mapping.variable!r}")
    states, cuts = mapping.states, np.array(mapping.cuts)
    if isinstance(kind, Category):
        if not isinstance(states, dict) or states.keys() != set(kind.values) or mapping.cuts:
            raise ValueError(
                f"{name} needs a state for each of {', '.join(kind.values)}, and no cuts"
            )
        states = [states[word] for word in kind.values]
    elif factor := kind.factor(mapping.unit or (kind.unit if kind.unit_implied else "")):
        cuts = cuts * factor  # as intake converts, so that a value on a cut stays on it
    else:
        raise ValueError(f"the cuts of {name} need a unit: {', '.join(kind.units)}")
    own = table.state_names[name]
    if not isinstance(states, list) or sorted(states) != sorted(own):
        raise ValueError(f"{name} has the states {', '.join(own)}; list each once")
    columns = table.get_values()[[own.index(state) for state in states]].T.tolist()
    return Node(cuts=cuts.tolist(), given_event=columns[event], given_none=columns[1 - event])
