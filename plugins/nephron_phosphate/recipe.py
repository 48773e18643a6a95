"""Writes the bundled version from the published priors: python -m nephron_phosphate.recipe"""

from nephron import Evidence, Version
from nephron_phosphate import plugin
from nephron_phosphate.parameters import Clearance, Noise, PhosphateParameters

PUBLISHED = PhosphateParameters(
    cs_sd=0.2,
    ks=Clearance(mean=8.06, sd=2),
    kb=Clearance(mean=7.56, sd=2),
    noise=Noise(shape=1, scale=0.0025),
    notes=["After one session ks is mostly its prior: read ks_narrowing, and pool sessions."],
)
PROVENANCE = (
    "The published method and priors. Nephron's own choices: the noise prior, whose values the "
    "paper does not give, and reading the priors' spreads as SDs, though it calls them variances. "
    "Checked against Stan on simulated patients, and not on real ones."
)

if __name__ == "__main__":
    assert plugin.bundled is not None
    version = Version.create("phosphate", PUBLISHED.model_dump(), Evidence.PUBLISHED, PROVENANCE)
    version.write_if_changed(plugin.bundled / "phosphate-kinetics.json")
