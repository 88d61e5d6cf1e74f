"""How hard the dearer laws try: a little by default, and fully under the `thorough` profile."""

from hypothesis import settings


def is_thorough():
    return settings.get_current_profile_name() == "thorough"


def examples(few):
    return settings().max_examples if is_thorough() else few


def sweep(sample):
    """For `check_cancel_anywhere`. None leaves out no moment of the undisturbed schedule."""
    if is_thorough():
        return {"seeds": 6}
    return {"seeds": 1} if sample is None else {"seeds": 2, "sample": sample}
