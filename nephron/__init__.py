"""Nephron: what plugin authors and clients import."""

from nephron.client import Client, Result
from nephron.contract.columns import Labels, Table
from nephron.contract.followup import FollowUp
from nephron.contract.foreign import Features, Foreign
from nephron.contract.plugin import (
    Estimator,
    Options,
    Parameters,
    Patients,
    Plugin,
    Recalibrator,
    Simulator,
    Trainer,
)
from nephron.contract.spec import (
    Category,
    Field,
    Lab,
    Quantity,
    Range,
    Series,
    Spec,
    Target,
    Text,
    flag,
)
from nephron.engine.scorer import ENGINE
from nephron.engine.version import Evidence, Version
from nephron.errors import (
    BusyError,
    DeadlineError,
    InvalidRequestError,
    NephronError,
    NotFoundError,
    PermissionDeniedError,
    Reason,
    Refusal,
    RefusedError,
    TooLargeError,
    UnauthenticatedError,
    UnavailableError,
    UnusableVersionError,
)
from nephron.frame_scoring import score

__all__ = [
    "ENGINE",
    "BusyError",
    "Category",
    "Client",
    "DeadlineError",
    "Estimator",
    "Evidence",
    "Features",
    "Field",
    "FollowUp",
    "Foreign",
    "InvalidRequestError",
    "Lab",
    "Labels",
    "NephronError",
    "NotFoundError",
    "Options",
    "Parameters",
    "Patients",
    "PermissionDeniedError",
    "Plugin",
    "Quantity",
    "Range",
    "Reason",
    "Recalibrator",
    "Refusal",
    "RefusedError",
    "Result",
    "Series",
    "Simulator",
    "Spec",
    "Table",
    "Target",
    "Text",
    "TooLargeError",
    "Trainer",
    "UnauthenticatedError",
    "UnavailableError",
    "UnusableVersionError",
    "Version",
    "flag",
    "score",
]
