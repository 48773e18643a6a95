"""The OpenAPI page, with each served model's inputs and an example."""

from collections.abc import Sequence
from typing import Any

from nephron.contract.spec import Field
from nephron.protocol.description import read_description
from nephron.v1 import model_pb2

# BentoML's own page loads a tag manager and calls a validator, both on outside hosts.
INDEX = """<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<title>Nephron estimator</title>
<link rel="icon" href="data:,">
<link rel="stylesheet" href="static_content/swagger-ui.css">
<div id="page"></div>
<script src="static_content/swagger-ui-bundle.js"></script>
<script>SwaggerUIBundle({url: "docs.json", dom_id: "#page", validatorUrl: null})</script>
"""


def add_models(openapi: dict[str, Any], models: list[model_pb2.Model]) -> dict[str, Any]:
    served = {
        f"{m.name}@{m.version}": read_description(m) for m in models if m.aliases and not m.problem
    }
    schemas = openapi["components"]["schemas"]
    schemas |= {f"{m.name}.{m.version}": _inputs(m.title, m.inputs) for m in served.values()}
    examples = {label: dict(model.example) for label, model in served.items()}
    for route, key, wrap in (("/score", "inputs", dict), ("/score_batch", "patients", _listed)):
        content = openapi["paths"][route]["post"]["requestBody"]["content"]["application/json"]
        content["examples"] = {
            label: {"value": {"model": label, key: wrap(inputs)}}
            for label, inputs in examples.items()
        }
    openapi["info"] = {"title": "Nephron estimator", "version": "1"}
    return openapi


def _listed(inputs: dict[str, Any]) -> list[dict[str, Any]]:
    return [inputs]


def _inputs(title: str, fields: Sequence[Field]) -> dict[str, Any]:
    return {
        "type": "object",
        "title": title,
        "properties": {field.name: _property(field) for field in fields},
        "additionalProperties": False,
    }


def _property(field: Field) -> dict[str, Any]:
    about = f"{field.description} ({field.needed}): {field.allowed}"
    if field.series:
        return {"type": "array", "description": about, "items": _inputs("", field.fields)}
    if field.quantity:
        about += f". Write the number and its unit: {', '.join(field.units)}"
    return {"type": "string", "description": about}
