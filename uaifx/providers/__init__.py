"""One package for each protocol: its lowering, its decoding and its patches. No I/O."""

from ._catalog import PROVIDERS, built_in_adapter, provider_defaults

__all__ = ["PROVIDERS", "built_in_adapter", "provider_defaults"]
