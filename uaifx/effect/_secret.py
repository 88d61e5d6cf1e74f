"""A string that stays out of reprs, logs and tracebacks."""

from typing import final


@final
class Secret:
    """Holds a credential. Only `reveal()` gives it back."""

    __slots__ = ("_value",)

    def __init__(self, value: str) -> None:
        if not isinstance(value, str):  # such as the None of an unset variable
            raise TypeError(f"A Secret holds a str, not a {type(value).__name__}.")
        self._value = value

    def reveal(self) -> str:
        return self._value

    def __repr__(self) -> str:
        return "Secret(<redacted>)"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Secret) and self._value == other._value

    def __hash__(self) -> int:
        return hash(self._value)
