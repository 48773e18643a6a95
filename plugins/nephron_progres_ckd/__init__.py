"""The risk of kidney failure from an incomplete record, by PROGRES-CKD's naive Bayes."""

import warnings
from pathlib import Path

from nephron import Parameters, Plugin
from nephron_progres_ckd.estimator import build
from nephron_progres_ckd.importer import import_network
from nephron_progres_ckd.network import ProgresParameters
from nephron_progres_ckd.trainer import TRAINER

# pgmpy warns, as it loads, of its own use of its own old names.
warnings.filterwarnings("ignore", category=FutureWarning, module="pgmpy.estimators")


def check(parameters: Parameters) -> None:
    """Refuses a calibration for a variable that its network lacks, which would be ignored."""
    for network in ProgresParameters.model_validate(parameters).networks.values():
        own = network.calibration
        if unknown := {*own.missing, *own.powers} - network.nodes.keys():
            raise ValueError(f"the calibration has {min(unknown)!r}, which is not a node")


plugin = Plugin(
    build,
    bundled=Path(__file__).parent / "versions",
    research=["progres-ckd-6"],  # fitted on few events
    trainer=TRAINER,
    importer=import_network,
    check=check,
    changes=dict.fromkeys(
        ("progres-ckd-24", "progres-ckd-6"),
        "Its risk allows for dying first, where the earlier one overstates that of the old and "
        "frail. Its risk_low and risk_high hold for any subset of the missing values.",
    ),
)
