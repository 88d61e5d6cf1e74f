"""The client that the official conformance suite runs. Its argument is a server's URL.

It calls each tool, and plays a person who agrees to every login and accepts every default.
"""

import json
import os
import sys
import tempfile

import httpx2
import trio

from uaifx import Env, Failure
from uaifx.integrations.mcp import HttpServer, OAuth, open_server
from uaifx.tools import Approver

ARGUMENTS = {"add_numbers": {"a": 2, "b": 3}}
SCENARIO = os.environ["MCP_CONFORMANCE_SCENARIO"]


async def browse(url):
    async with httpx2.AsyncClient(follow_redirects=True, trust_env=False) as browser:
        await browser.get(url)


async def registration(url):
    """What a user of this scenario would have got from the authorization server beforehand."""
    if SCENARIO == "auth/basic-cimd":
        return {
            "client_metadata_url": "https://conformance-test.local/client-metadata.json",
            "redirect_uri": "http://127.0.0.1:0/callback",
        }
    if SCENARIO == "auth/pre-registration":
        given = json.loads(os.environ["MCP_CONFORMANCE_CONTEXT"])
        async with httpx2.AsyncClient(trust_env=False) as http:
            metadata = await http.get(
                httpx2.URL(url).join("/.well-known/oauth-protected-resource/mcp")
            )
        [issuer] = metadata.json()["authorization_servers"]
        return {"issuer": issuer, **{key: given[key] for key in ("client_id", "client_secret")}}
    return {}


async def accept(questions):
    async for asked in questions:
        asked.reply(asked.question.answer({}))


async def main(url, directory):
    oauth = OAuth(directory=directory, open_url=browse, **await registration(url))
    send, questions = trio.open_memory_channel(0)
    env = Env.empty().with_policy(Approver(send))
    async with (
        trio.open_nursery() as nursery,
        send,
        open_server(HttpServer(url, oauth=oauth)) as kit,
    ):
        nursery.start_soon(accept, questions)
        return [await kit.call(env, name, ARGUMENTS.get(name, {})) for name in kit]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        results = trio.run(main, sys.argv[1], directory)
    sys.exit("\n".join(one.reason for one in results if isinstance(one, Failure)) or 0)
