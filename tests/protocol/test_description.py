import math
from dataclasses import fields, is_dataclass

import pytest

from nephron import Category, Field, Lab, Quantity, Range, Series, Spec, Target, Text
from nephron.engine.version import Model, bundled_versions
from nephron.protocol.description import describe, read_description, write_description
from nephron.v1 import model_pb2
from tests.support import bundled


def content(part):
    """What a spec says, whichever kind of sequence it says it in."""
    if is_dataclass(part):
        names = (own.name for own in fields(part) if own.name != "example")
        return type(part), {name: content(getattr(part, name)) for name in names}
    return [content(each) for each in part] or None if isinstance(part, list | tuple) else part


def described(name):
    return describe(Model(name, "1", version := bundled(name), version.load()))


@pytest.mark.parametrize("name", sorted(name for name, _ in bundled_versions()))
def test_a_client_reads_the_spec_that_the_plugin_declared(name):
    sent = write_description(own := described(name)).SerializeToString()
    assert content(read_description(model_pb2.Model.FromString(sent))) == content(own)


@pytest.mark.parametrize(
    "kind", [Spec, Field, Quantity, Category, Series, Text, Lab, Range, Target]
)
def test_every_attribute_of_a_spec_has_a_field_on_the_wire(kind):
    message = getattr(
        model_pb2, {"Spec": "Model", "Text": "Field"}.get(kind.__name__, kind.__name__)
    )
    carried = set(message.DESCRIPTOR.fields_by_name)
    if kind in (Quantity, Category, Series):
        carried |= {"name", "description", "noted"}  # on its Field
    elsewhere = {"kind", "conversions", "_owner"}  # as a oneof; as units and factors; as the name
    assert {own.name for own in fields(kind)} - elsewhere <= carried


def test_factors_that_an_older_gateway_leaves_out_convert_nothing():
    message = write_description(described("ckd-epi-2021-cr"))
    for field in message.inputs:
        if field.HasField("quantity"):
            field.quantity.ClearField("factors")
    (creatinine,) = (f for f in read_description(message).inputs if f.name == "creatinine")
    assert creatinine.units[:2] == ["mg/dL", "umol/L"]
    assert math.isnan(creatinine.quantity.factor("umol/L"))
