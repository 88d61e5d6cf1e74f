"""Saved conversations in SQLite or PostgreSQL, which stay true through a crash.

Begin with [`open_store`][uaifx.store.open_store], and give `store.journal(id)` to `agent`.
"""

from uaifx.agents import JournalBusy

from ._budget import StoredBudget
from ._database import StoreError
from ._following import FollowState, InvalidCursor
from ._journal import JournalStatus, StoredEntry, StoredJournal
from ._store import Store, open_store

__all__ = [
    "FollowState",
    "InvalidCursor",
    "JournalBusy",
    "JournalStatus",
    "Store",
    "StoreError",
    "StoredBudget",
    "StoredEntry",
    "StoredJournal",
    "open_store",
]
