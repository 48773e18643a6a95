import pytest
from pgmpy.factors.discrete import TabularCPD
from pgmpy.models import DiscreteBayesianNetwork
from pgmpy.readwrite import BIFWriter, NETWriter

from nephron import NephronError
from nephron_registry.importing import read_model
from tests.support import blocks, score


def write_folder(folder, suffix, old="", new=""):
    """The mapping is the docs' own. The file's states are in another order."""
    model = DiscreteBayesianNetwork([("RRT", name) for name in ("GFR", "UACR", "Gender")])
    outcome = {"RRT": ["no", "yes"]}
    model.add_cpds(TabularCPD("RRT", 2, [[0.9], [0.1]], state_names=outcome))
    for name, states, table in (
        ("GFR", ["G3", "G4", "G5"], [[0.7, 0.1], [0.25, 0.4], [0.05, 0.5]]),
        ("UACR", ["low", "high"], [[0.8, 0.3], [0.2, 0.7]]),
        ("Gender", ["male", "female"], [[0.5, 0.6], [0.5, 0.4]]),
    ):
        model.add_cpds(TabularCPD(name, len(states), table, ["RRT"], [2], outcome | {name: states}))
    (folder / f"theirs.{suffix}").write_text(
        str({"net": NETWriter, "bif": BIFWriter}[suffix](model))
    )
    (mapping,) = blocks("docs/progres-ckd.md", "json")
    assert old in mapping
    (folder / "parameters.json").write_text(
        mapping.replace("theirs.net", f"theirs.{suffix}").replace(old, new)
    )
    (folder / "model.toml").write_text(
        'name = "theirs"\nplugin = "progres-ckd"\nprovenance = "A test"'
    )


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["net", "bif"])
def test_an_imported_network_gives_the_posterior_worked_by_hand(tmp_path, suffix):
    write_folder(tmp_path, suffix)
    _, version = read_model(tmp_path)
    found = score(version, egfr="12 mL/min/1.73m2", acr="30 mg/mmol", sex="F")
    event, none = 0.1 * 0.5 * 0.7 * 0.4, 0.9 * 0.05 * 0.2 * 0.5
    assert (found["risk"], version.evidence) == (pytest.approx(event / (event + none)), "imported")
    assert score(version, egfr="40 mL/min/1.73m2", acr="200 mg/g")["risk"] == pytest.approx(
        0.003 / 0.507
    )


def test_an_imported_network_says_which_risk_it_gives_and_has_safe_bounds(tmp_path):
    write_folder(tmp_path, "net", '"months"', '"labelling": "no-deaths", "months"')
    _, version = read_model(tmp_path)
    assert "nobody dies" in " ".join(version.load().spec.notes)
    egfr = {"egfr": "12 mL/min/1.73m2", "sex": "F"}
    measured = score(version, **egfr, pcr="10 mg/mmol", acr="40 mg/mmol")["risk"]
    assert score(version, **egfr, pcr="10 mg/mmol")["risk_high"] == pytest.approx(measured)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (', "unit": "mg/mmol"', "", "cuts of UACR need a unit"),
        ('"G5", ', "", "GFR has the states"),
        ("[15, 30]", "[15]", "egfr needs 2 probabilities"),
        ('"event": "yes"', '"event": "true"', "one of them 'true'"),
        ('"Gender":', '"Sex":', "must have an arrow"),
        ('"variable": "acr"', '"variable": "uacr"', "no variable 'uacr'"),
        ("theirs.net", "absent.net", "No such file"),
    ],
)
def test_a_wrong_mapping_is_named(tmp_path, old, new, message):
    write_folder(tmp_path, "net", old, new)
    with pytest.raises(NephronError, match=message):
        read_model(tmp_path)
