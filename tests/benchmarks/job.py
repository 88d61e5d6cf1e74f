"""The prompt and the tools, identical for every contender."""

PROMPT = "Do the work."
TIMEOUT = 600
DELAY_LIMIT_MS = 50
RESULT = "result " * 30
tool_runs = 0


def make_tool(index):
    async def tool(query: str, limit: int = 10) -> str:
        """Look something up.

        Args:
            query: What to look for.
            limit: How many results to return.
        """
        global tool_runs
        tool_runs += 1
        return RESULT

    tool.__name__ = f"tool_{index}"
    return tool


TOOLS = {tool.__name__: tool for tool in map(make_tool, range(20))}
PARAMETERS = {
    "type": "object",
    "properties": {
        "query": {"type": "string", "description": "What to look for."},
        "limit": {"type": "integer", "description": "How many results to return.", "default": 10},
    },
    "required": ["query"],
    "additionalProperties": False,
}
SCHEMAS = [
    {
        "type": "function",
        "function": {"name": name, "description": "Look something up.", "parameters": PARAMETERS},
    }
    for name in TOOLS
]


async def gather(loop, function, items):
    """Call `function` on every item concurrently, using the loop's own primitives."""
    if loop != "trio":
        import asyncio

        return await asyncio.gather(*map(function, items))

    import trio

    results = [None] * len(items)

    async def store(index, item):
        results[index] = await function(item)

    async with trio.open_nursery() as nursery:
        for index, item in enumerate(items):
            nursery.start_soon(store, index, item)
    return results


def percentile(values, rank):
    return sorted(values)[len(values) * rank // 100]
