"""LangGraph with its SQLite checkpointer, for journal.py."""

import itertools
import os
import warnings
from contextlib import asynccontextmanager
from tempfile import TemporaryDirectory

from job import PROMPT, TIMEOUT, TOOLS


@asynccontextmanager
async def langgraph_peer(options):
    os.environ["LANGSMITH_TRACING"] = "false"
    from langchain_core.messages import AIMessageChunk
    from langchain_openai import ChatOpenAI
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
    from langgraph.prebuilt import create_react_agent

    warnings.filterwarnings("ignore", "create_react_agent has been moved")
    threads, graphs = itertools.count(), {}
    with TemporaryDirectory() as folder:
        async with AsyncSqliteSaver.from_conn_string(f"{folder}/runs.db") as saver:

            async def run(model, on_text):
                if model not in graphs:
                    chat = ChatOpenAI(model=model, base_url=f"{options.url}/v1", timeout=TIMEOUT)
                    graphs[model] = create_react_agent(chat, [*TOOLS.values()], checkpointer=saver)
                config = {"configurable": {"thread_id": next(threads)}, "recursion_limit": 10_000}
                answer, prompt = "", {"messages": [("user", PROMPT)]}
                async for chunk, _ in graphs[model].astream(prompt, config, stream_mode="messages"):
                    if isinstance(chunk, AIMessageChunk) and chunk.content:
                        answer += chunk.content
                        await on_text(chunk.content)
                return answer

            yield run
