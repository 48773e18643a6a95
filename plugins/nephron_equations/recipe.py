"""Writes the bundled versions from the published coefficients: python -m nephron_equations.recipe

A changed coefficient gives a new digest, which each registry takes in as a new version.
"""

from nephron import Evidence, Parameters, Version
from nephron_equations import FAMILIES, plugin

PROVENANCE = (
    "Published coefficients, checked against public implementations and reference pages, "
    "not against the journal's own table."
)


def published() -> dict[str, Parameters]:
    return {
        model: {"family": family, **coefficients}
        for family, module in FAMILIES.items()
        for model, coefficients in module.PUBLISHED.items()
    }


if __name__ == "__main__":
    assert plugin.bundled is not None
    for model, parameters in published().items():
        version = Version.create("equations", parameters, Evidence.PUBLISHED, PROVENANCE)
        version.write_if_changed(plugin.bundled / f"{model}.json")
