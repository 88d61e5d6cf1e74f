"""Ask a model for a type, and get an instance of it."""

from ._generate import Attempt, Structured, StructuredOutputError, generate_as, generate_structured

__all__ = ["Attempt", "Structured", "StructuredOutputError", "generate_as", "generate_structured"]
