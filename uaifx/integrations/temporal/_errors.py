"""The errors of this integration, and what Temporal is told of any error."""

from uaifx import llm
from uaifx.llm import ModelError

from ._records import Fault

_MODEL_ERRORS: dict[str, type[ModelError]] = {
    name: kind
    for name, kind in vars(llm).items()
    if isinstance(kind, type) and issubclass(kind, ModelError)
}


class DurableError(Exception):
    """Temporal refused or could not be reached, or a run failed, and not because of its model."""


class RunExists(DurableError):
    """The id is taken. Attach to that run, or choose another."""


class RunNotFound(DurableError):
    """There is no such run, or Temporal has deleted it."""


class Unreachable(DurableError):
    """Trying again may help."""


def fault_of(error: Exception) -> Fault:
    """Without the error's own words, since nothing can tell which of them is a secret."""
    if type(error) is DurableError:
        return Fault(str(error))
    message = f"The run failed with {type(error).__name__}. The worker's log has its message."
    if not isinstance(error, ModelError):
        return Fault(message)
    ours = next(kind for kind in type(error).__mro__ if kind in _MODEL_ERRORS.values())
    return Fault(
        message, ours.__name__, error.provider, error.status, error.request_id, error.retry_after
    )


def error_of(fault: Fault) -> Exception:
    if fault.model_error is None:
        return DurableError(fault.message)
    return _MODEL_ERRORS.get(fault.model_error, ModelError)(
        fault.message,
        provider=fault.provider,
        status=fault.status,
        request_id=fault.request_id,
        retry_after=fault.retry_after,
    )
