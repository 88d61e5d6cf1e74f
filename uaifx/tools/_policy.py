"""An environment's policy, as far as it concerns tools."""

from typing import Any, NoReturn

from uaifx.effect import Env
from uaifx.llm import Json, ToolCall, ToolDescriptor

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

    def permits(self, name: str, arguments: Json) -> bool:
        return all(wallet.permits(name, arguments) for wallet in self.wallets)

    def offers(self, hosted: ToolDescriptor) -> bool:
        """Whether a provider tool may be offered, which must not depend on its arguments."""
        call = _Unseen(hosted.name)
        try:
            if any(rule.predicate(call) for rule in self.requirements):
                return False
        except Exception:  # the predicate wanted the arguments
            return False
        return self.permits(hosted.name, None)


class _Unseen(ToolCall):
    """Stands for any call of a provider tool. Reading its `input` raises, if only for its type."""

    def __init__(self, name: str) -> None:
        for field, value in (("id", ""), ("name", name), ("origin", None)):
            object.__setattr__(self, field, value)

    @property
    def input(self) -> NoReturn:
        raise TypeError("The arguments of a provider tool are not known beforehand.")
