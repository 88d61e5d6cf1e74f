"""Fits JSON Schemas to what providers accept.

Every schema is first written in one plain style (`normal`), so that the rules for each provider
(`tools`, `strict`) meet few cases. What a provider refuses is reworded or moved into a
description. That may let the model write more than the schema allows, which is safe, since
arguments are checked against the original.
"""
