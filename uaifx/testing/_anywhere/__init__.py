"""The cancel-anywhere check."""

from ._check import Report, check_cancel_anywhere, run_trial, run_upset_trials
from ._plan import PromiseBroken
from ._trial import Trial

__all__ = [
    "PromiseBroken",
    "Report",
    "Trial",
    "check_cancel_anywhere",
    "run_trial",
    "run_upset_trials",
]
