"""The neutral language: messages, requests, events, turns and errors. No I/O."""

from ._conversation import Change, Conversation
from ._errors import (
    AuthenticationError,
    ContentFilterError,
    ContextLengthError,
    ErrorKind,
    IncompleteError,
    InvalidRequestError,
    MalformedResponseError,
    ModelConnectionError,
    ModelError,
    ModelTimeoutError,
    NotFoundError,
    OverBudgetError,
    OverloadedError,
    QuotaError,
    RateLimitError,
    ServerError,
    UnsupportedError,
)
from ._estimate import estimate_tokens
from ._events import (
    ModelEvent,
    PartComplete,
    ReasoningDelta,
    TextDelta,
    ToolCallDelta,
    TurnComplete,
    TurnReset,
)
from ._json import MAX_DEPTH as MAX_DEPTH
from ._json import Json, JsonObject, decode_json, encode_json
from ._json import nests_too_deeply as nests_too_deeply
from ._language_model import BaseLanguageModel, LanguageModel, complete_turn, stream_turn
from ._memo import memoized as memoized
from ._memo import quick_key as quick_key
from ._messages import Message, Role, assistant, system, tool_call, tool_result, user
from ._messages import answering as answering
from ._model import Capabilities, Limits, Model
from ._model import names_credential as names_credential
from ._parts import (
    CacheHint,
    Citation,
    Document,
    Failure,
    FailureKind,
    HostedToolCall,
    HostedToolResult,
    Image,
    Ok,
    Origin,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
)
from ._request import (
    DescribesTools,
    Effort,
    ForceTool,
    OutputSchema,
    Request,
    RequestOptions,
    ToolChoice,
    ToolDescriptor,
)
from ._request import check_request as check_request
from ._storage import StorageError, dump_history, from_json, load_history, to_json
from ._storage import open_document as open_document
from ._turn import Finish, Turn
from ._usage import Price, Usage

__all__ = [
    "AuthenticationError",
    "BaseLanguageModel",
    "CacheHint",
    "Capabilities",
    "Change",
    "Citation",
    "ContentFilterError",
    "ContextLengthError",
    "Conversation",
    "DescribesTools",
    "Document",
    "Effort",
    "ErrorKind",
    "Failure",
    "FailureKind",
    "Finish",
    "ForceTool",
    "HostedToolCall",
    "HostedToolResult",
    "Image",
    "IncompleteError",
    "InvalidRequestError",
    "Json",
    "JsonObject",
    "LanguageModel",
    "Limits",
    "MalformedResponseError",
    "Message",
    "Model",
    "ModelConnectionError",
    "ModelError",
    "ModelEvent",
    "ModelTimeoutError",
    "NotFoundError",
    "Ok",
    "Origin",
    "OutputSchema",
    "OverBudgetError",
    "OverloadedError",
    "Part",
    "PartComplete",
    "Price",
    "QuotaError",
    "RateLimitError",
    "Reasoning",
    "ReasoningDelta",
    "Request",
    "RequestOptions",
    "Role",
    "ServerError",
    "StorageError",
    "Text",
    "TextDelta",
    "ToolCall",
    "ToolCallDelta",
    "ToolChoice",
    "ToolDescriptor",
    "ToolResult",
    "Turn",
    "TurnComplete",
    "TurnReset",
    "UnsupportedError",
    "Usage",
    "assistant",
    "complete_turn",
    "decode_json",
    "dump_history",
    "encode_json",
    "estimate_tokens",
    "from_json",
    "load_history",
    "stream_turn",
    "system",
    "to_json",
    "tool_call",
    "tool_result",
    "user",
]
