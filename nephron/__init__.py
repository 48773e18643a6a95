"""Nephron: what plugin authors and clients import."""

from nephron.client import Client, Result
from nephron.columns import Labels, Table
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
from nephron.followup import FollowUp
from nephron.plugin import Estimator, Parameters, Patients, Plugin, Recalibrator, Simulator, Trainer
from nephron.spec import Category, Field, Lab, Quantity, Range, Series, Spec, Target, Text, flag
from nephron.version import Evidence, Version

__all__ = [
    "BusyError",
    "Category",
    "Client",
    "DeadlineError",
    "Estimator",
    "Evidence",
    "Field",
    "FollowUp",
    "InvalidRequestError",
    "Lab",
    "Labels",
    "NephronError",
    "NotFoundError",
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
]
