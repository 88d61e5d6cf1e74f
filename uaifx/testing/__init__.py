"""What to test agents, tools and adapters with."""

from ._scripted import Reply, ScriptedModel

__all__ = ["Reply", "ScriptedModel"]
