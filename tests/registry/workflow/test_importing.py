import json
import math

import pytest

from nephron import NephronError
from tests.support import blocks, eventually


@pytest.fixture
def folder(tmp_path, name):
    """The docs' own example."""
    (manifest,), (parameters,) = (blocks("docs/ann-gfr.md", kind) for kind in ("toml", "json"))
    (tmp_path / "model.toml").write_text(manifest.replace("their-network", name), "utf-8-sig")
    (tmp_path / "parameters.json").write_text(json.dumps(json.loads(parameters), sort_keys=True))
    return tmp_path


def test_weights_fitted_elsewhere_are_served_as_imported(workflow, folder, name, own_gateway):
    assert workflow.register(folder) == f"{name}@1"
    eventually(lambda: any(model.name == name for model in own_gateway.client.models()))
    result = own_gateway.client.score(f"{name}@1", age=70, sex="F", creatinine="2 mg/dL")
    expected = 10 + 120 / (1 + math.exp(0.3 * 1 + 0.2 * 1 + 2 * math.log(2) - 0.5))
    assert (result["egfr"], result.evidence) == (pytest.approx(expected), "imported")
    with pytest.raises(NephronError, match="no champion"):
        own_gateway.client.score(name, age=70)


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("parameters.json", "-2]", "-2.5]", "check 1 expects egfr"),
        ("parameters.json", ", -2]", "]", "a weight per input"),
        ("parameters.json", '"activation"', '"activaton"', "activaton"),
        (
            "parameters.json",
            '"output_bias": 0',
            '"output_bias": 0, "output_bias": 1',
            "given twice",
        ),
        ("parameters.json", '"output_bias": 0', '"output_bias": NaN', "finite"),
        ("parameters.json", '"supported"', "supported", "parameters.json cannot be read"),
        (
            "parameters.json",
            '"supported"',
            '"interval": {"estimates": [9], "low": [2], "high": [1]}, "supported"',
            "below its high",
        ),
        ("model.toml", "provenance", "provenence", "provenance: Field required"),
        ("model.toml", '"ann-gfr"', '"ann"', "'ann' is not installed"),
    ],
)
def test_a_mistake_is_named_and_registers_nothing(workflow, folder, name, file, old, new, message):
    text = (folder / file).read_text("utf-8-sig")
    assert old in text
    (folder / file).write_text(text.replace(old, new))
    with pytest.raises(NephronError, match=message):
        workflow.register(folder)
    assert not any(entry.name == name for entry in workflow.registry.entries())
