"""The cancel-anywhere check."""

from ._check import Report, check_cancel_anywhere, run_trial, run_upset_trials
from ._plan import PromiseBroken
from ._trial import Logs, Trial

__all__ = [
    "Logs",
    "PromiseBroken",
    "Report",
    "Trial",
    "check_cancel_anywhere",
    "run_trial",
    "run_upset_trials",
]
