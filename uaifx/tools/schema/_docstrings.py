"""Splitting a docstring into a description and the descriptions of its parameters or fields."""

import inspect
import re
import textwrap

_NAMED = "Args|Arguments|Parameters|Params|Attributes|Keyword Args|Keyword Arguments"
_TITLES = f"{_NAMED}|Other Parameters|Returns?|Yields?|Raises".replace(" ", "[ ]")
_MARKUP = " -*`"
_FIELDS = "param|parameter|arg|argument|key|keyword|ivar|var|type|vartype|returns?|rtype|raises?"

# docstring_parser drops prose that follows a section, so it is given the sections alone.
_SECTION = rf"""(?mx)
    ^(?P<GOOGLE>(?:{_TITLES}):[ ]*\n(?:\n*[ ]+\S.*\n)+)
  | ^(?P<NUMPYDOC>(?:{_TITLES})[ ]*\n-{{3,}}[ ]*\n(?:(?!.+\n-{{3,}}[ ]*\n).*\n)*)
  | ^(?P<REST>:(?:{_FIELDS})\b[^:\n]*:.*\n(?:\n*[ ]+\S.*\n)*)
"""


def split_docstring(docstring: str | None) -> tuple[str, dict[str, str]]:
    """The text without its parameter and result sections, and what those say of each name."""
    text = inspect.cleandoc("\n".join(line.rstrip() for line in (docstring or "").splitlines()))
    if ":" not in text and "---" not in text:
        return text.strip(), {}
    first, _, rest = text.partition("\n")
    if first.endswith(":") and first[:-1] in _NAMED.split("|") and not rest.startswith(" "):
        text = f"{first}\n{textwrap.indent(rest, '    ')}"  # cleandoc took the section's indent
    named: dict[str, str] = {}

    def take(section: re.Match[str]) -> str:
        entries = _entries(section[0], section.lastgroup or "")
        if entries is None:
            return section[0]
        named.update(entries)
        return ""

    remainder = re.sub(_SECTION, take, text + "\n")
    return re.sub(r"\n{3,}", "\n\n", remainder).strip(), named


def _entries(section: str, style: str) -> dict[str, str] | None:
    """None if the section is malformed; it then stays in the description, for the model to read."""
    if section.lstrip(":").lower().startswith(("return", "rtype", "yield", "raise")):
        return {}
    import docstring_parser

    if style == "GOOGLE":
        section = "Args:\n" + section.partition("\n")[2]
    try:
        parsed = docstring_parser.parse("\n" + section, docstring_parser.DocstringStyle[style])
    except docstring_parser.ParseError:
        return None
    if style == "REST":  # `:ivar name:` is not among its `params`
        entries = [(m.args[-1], m.description) for m in parsed.meta if "type" not in m.args[0]]
    else:
        entries = [(param.arg_name, param.description) for param in parsed.params]
    return {
        name.strip(_MARKUP): text for names, text in entries if text for name in names.split(",")
    }
