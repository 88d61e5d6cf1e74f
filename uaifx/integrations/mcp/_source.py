"""The only ways in which a server's text enters generated code: as a string, or as a name."""

import re
from collections import Counter
from collections.abc import Iterable
from keyword import kwlist

_PLAIN_NAME = re.compile(r"(?!__)[A-Za-z_][A-Za-z0-9_]*")
# Some tools look for their comments line by line, without parsing.
_DIRECTIVE = re.compile(r"#(?=\s*(\w+\s*:|noqa))")


def string_literal(text: str) -> str:
    return f'"{_escaped(text)}"'


def docstring(text: str, indent: str) -> str:
    # doctest would run an example.
    lines = [re.sub(r"^(\s*)>>>", r"\1| >>>", line).rstrip() for line in text.strip().split("\n")]
    first, *rest = (_escaped(line) for line in lines)
    body = "".join(f"\n{indent}{line}" if line else "\n" for line in rest)
    return f'{indent}"""{first}{body}\n{indent}"""' if rest else f'{indent}"""{first}"""'


def _escaped(text: str) -> str:
    """Leaves no quote, line break, control or invisible character, and no comment to obey."""
    text = text.replace("\\", "\\\\").replace('"', '\\"')
    text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    return _DIRECTIVE.sub(r"\\x23", text)


def is_plain_name(text: str) -> bool:
    """ASCII only, since Python takes some distinct Unicode names for the same one."""
    return _PLAIN_NAME.fullmatch(text) is not None


def snake_case(text: str, fallback: str) -> str:
    name = "_".join(_words(text)).lower()
    return name if name[:1].isalpha() else f"{fallback}_{name}".rstrip("_")


def pascal_case(text: str) -> str:
    name = "".join(word.capitalize() for word in _words(text))[-80:]
    return name[0].upper() + name[1:] if name[:1].isalpha() else f"Type{name}"


def _words(text: str) -> list[str]:
    return re.findall("[A-Za-z0-9]+", re.sub("(?<=[a-z0-9])(?=[A-Z])", " ", text))


class Names:
    """Hands out the distinct names of one scope."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self._reserved = {*kwlist, *reserved}
        self._taken: set[str] = set()
        self._clashes: Counter[str] = Counter()

    def claim(self, wanted: str) -> str:
        name = f"{wanted}_" if wanted in self._reserved else wanted
        while name in self._taken or name in self._reserved:
            self._clashes[wanted] += 1
            name = f"{wanted.rstrip('_')}_{self._clashes[wanted] + 1}"
        self._taken.add(name)
        return name

    def claim_all(self, wanted: dict[str, str]) -> dict[str, str]:
        """Maps each text to a name. One that can stand as it is written goes first."""
        order = sorted(wanted, key=lambda text: wanted[text] != text or text in self._reserved)
        return {text: self.claim(wanted[text]) for text in order}
