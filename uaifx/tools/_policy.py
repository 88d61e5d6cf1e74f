"""An environment's policy, as far as it concerns tools."""

from typing import Any

from uaifx.effect import Env
from uaifx.llm import JsonObject, ToolCall, ToolDescriptor

from ._middleware import Installed
from ._permissions import Wallet
from ._questions import Approver, RequireApproval


class ToolPolicy:
    __slots__ = ("approver", "middleware", "requirements", "wallets")

    def __init__(self, env: Env[Any]) -> None:
        self.middleware = env.policies(Installed)
        self.wallets = env.policies(Wallet)
        self.requirements = env.policies(RequireApproval)
        self.approver = next(iter(env.policies(Approver)), None)

    def permits(self, name: str, arguments: JsonObject) -> bool:
        return all(wallet.permits(name, arguments) for wallet in self.wallets)

    def offers(self, hosted: ToolDescriptor) -> bool:
        """Whether a provider tool may be offered. Only its name is known beforehand."""
        call = ToolCall("", hosted.name)
        needs_approval = any(rule.predicate(call) for rule in self.requirements)
        return not needs_approval and self.permits(hosted.name, {})
