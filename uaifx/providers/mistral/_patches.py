"""The quirks of Mistral."""

import re

from uaifx.llm import Model, Request
from uaifx.wire import Patch

from .._history import PAIR_RESULTS, call_ids
from .._ordering import LATER_SYSTEM, LEADING_SYSTEM, USER_FIRST, USER_LAST
from .._repairs import (
    ASSISTANT_MEDIA,
    EMPTY_PARTS,
    FOREIGN_PARTS,
    MALFORMED_CALLS,
    RESULT_ATTACHMENTS,
    TEXT_DOCUMENTS,
    user_after_results,
)
from .._replies import SLOPPY_REPLIES
from .._schemas.strict import STRICT_TOOLS
from .._schemas.tools import PORTABLE_SCHEMAS, PROPERTIES

CALL_ID = r"[A-Za-z0-9]{9}"

# Aliases such as -latest are left to the server, since they move on to newer models.
_NEVER_REASONS = re.compile(r"open-|(mis|minis|codes|devs|pix|vox)tral-(\w+-)?2[345]\d\d$")
_ON_OR_OFF = re.compile(r"(mis|magis)tral-(small|medium)")


def never_reasons(model: Model) -> bool:
    return _NEVER_REASONS.match(model.id) is not None


def _nearest_effort(request: Request) -> Request:
    if never_reasons(request.model):
        return request.evolve(reasoning=None) if request.reasoning == "none" else request
    if request.reasoning != "none" and _ON_OR_OFF.match(request.model.id):
        return request.evolve(reasoning="high")
    return request


MISTRAL_PATCHES = (
    Patch.request(
        "mistral.reasoning-effort",
        reason='Small and Medium take only "none" and "high", and older models no effort at all.',
        apply=_nearest_effort,
        when=lambda request: isinstance(request.reasoning, str),
    ),
    Patch.request(
        "mistral.greedy",
        reason="At temperature 0 top_p has no effect, and any value but 1 is refused.",
        apply=lambda request: request.evolve(top_p=1),
        when=lambda request: request.temperature == 0,
    ),
    FOREIGN_PARTS,
    MALFORMED_CALLS,
    ASSISTANT_MEDIA,
    EMPTY_PARTS,
    PAIR_RESULTS,
    call_ids("mistral.call-ids", CALL_ID, length=9),
    LEADING_SYSTEM,
    LATER_SYSTEM,
    RESULT_ATTACHMENTS,
    TEXT_DOCUMENTS,
    USER_FIRST,
    USER_LAST,
    user_after_results("mistral.user-after-results"),
    PORTABLE_SCHEMAS,
    STRICT_TOOLS,
    PROPERTIES,
    *SLOPPY_REPLIES,
)
