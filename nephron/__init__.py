"""Nephron: what plugin authors and clients import."""

from nephron.client import Client, Result
from nephron.columns import Labels, Table
from nephron.errors import (
    DeadlineError,
    InvalidRequestError,
    NephronError,
    NotFoundError,
    Reason,
    Refusal,
    RefusedError,
    TooLargeError,
    UnavailableError,
    UnusableVersionError,
)
from nephron.plugin import Estimator, Parameters, Patients, Plugin, Recalibrator, Simulator, Trainer
from nephron.spec import Category, Field, Quantity, Range, Series, Spec, Target, Text, flag
from nephron.version import Evidence, Version

__all__ = [
    "Category",
    "Client",
    "DeadlineError",
    "Estimator",
    "Evidence",
    "Field",
    "InvalidRequestError",
    "Labels",
    "NephronError",
    "NotFoundError",
    "Parameters",
    "Patients",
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
    "UnavailableError",
    "UnusableVersionError",
    "Version",
    "flag",
]
