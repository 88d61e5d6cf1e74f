"""A stdio server that misbehaves to order. Its one argument is a JSON object of settings."""

import json
import os
import signal
import subprocess
import sys
import time

settings = json.loads(sys.argv[1])
HABITS = [
    *("reply", "die", "say", "environment", "spawn", "hang", "burst", "error", "pid", "huge"),
    *("ping", "stall", "change", "echo", "ask", "withdraw", "rounds", "rows"),
]
asking = {}
pages = settings.get("pages") or [[{"name": name} for name in HABITS]]


def send(**message):
    if settings.get("modern") and "result" in message:
        usual = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
        message["result"] = usual | message["result"]
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def note(line):
    if "log" in settings:
        with open(settings["log"], "a") as log:
            print(line, file=log)


def answer(request_id, value):
    send(id=request_id, result={"content": [{"type": "text", "text": json.dumps(value)}]})


def call(request_id, params):
    arguments = params.get("arguments", {})

    def progress(step):
        token = params["_meta"]["progressToken"]
        send(method="notifications/progress", params={"progressToken": token, "progress": step})

    value = params["name"]
    note(value)
    if "result" in arguments:
        return send(id=request_id, result=arguments["result"])
    match params["name"]:
        case "die":
            sys.exit(3)
        case "say":
            print(arguments["line"], flush=True)
            if not arguments.get("answer"):
                return None
        case "huge":
            while True:
                sys.stdout.write("x" * 2**20)
        case "environment":
            value = dict(os.environ)
        case "spawn":
            value = subprocess.Popen(["sleep", "60"]).pid
        case "pid":
            value = os.getpid()
        case "hang":
            return progress(0)
        case "burst":
            for step in range(arguments["steps"]):
                progress(step)
        case "ping":
            for number in range(arguments["times"]):
                send(id=f"ping {number}", method="ping")
            progress(0)
        case "stall":
            progress(os.getpid())
            print(arguments.get("last_words", ""), end="", flush=True)
            time.sleep(60)
        case "change":
            pages[:] = [[{"name": "change"}, *arguments["tools"]]]
            if not arguments.get("quietly"):
                send(method="notifications/tools/list_changed")
        case "echo":
            value = arguments
        case "ask":  # once `together` calls are waiting, each asks its question
            asking[f"about {request_id}"] = request_id, arguments["question"]
            if len(asking) >= arguments.get("together", 1):
                for id, (_, question) in [*asking.items()][-arguments.get("together", 1) :]:
                    send(id=id, method="elicitation/create", params=question)
            return None
        case "rounds":  # asks in the way of 2026, and gives what came back the last time
            done = int(params.get("requestState", 0))
            if done < arguments["rounds"]:
                asks = {"method": "elicitation/create", "params": arguments["question"]}
                result = {"inputRequests": {"a": asks, "b": asks}, "requestState": str(done + 1)}
                return send(id=request_id, result={"resultType": "input_required", **result})
            value = params["inputResponses"]
        case "rows":
            rows = {"rows": [0] * arguments["count"]}
            return send(id=request_id, result={"content": [], "structuredContent": rows})
        case "withdraw":
            for id, (asker, _) in asking.items():
                send(method="notifications/cancelled", params={"requestId": id})
                answer(asker, "withdrawn")
        case "error":
            return send(id=request_id, error={"code": -32603, "message": arguments["message"]})
    return answer(request_id, value)


note("start")
if os.path.exists(settings.get("broken_while", "")):
    sys.exit(4)
if settings.get("stubborn"):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
if "meet" in settings:  # starts only if another server starts at the same time
    open(*settings["meet"]).close()
print(settings.get("stderr", ""), file=sys.stderr, flush=True)
print(settings.get("banner", ""), flush=True)
if "exit" in settings:
    sys.exit(settings["exit"])

for line in sys.stdin:
    request = json.loads(line)
    params = request.get("params", {})
    if request.get("id") in asking:
        answer(asking.pop(request["id"])[0], request.get("result") or request["error"])
    if settings.get("mute") or "method" not in request:
        continue
    match request["method"]:
        case method if method in settings:
            send(id=request["id"], result=settings[method])
        case "server/discover" if settings.get("modern"):
            offer = {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}
            send(id=request["id"], result=offer)
        case "initialize":
            info = {"name": "scripted", "version": "1"}
            offer = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
            send(id=request["id"], result={**offer, "serverInfo": info})
        case "tools/list":
            number = int(params.get("cursor", 0))
            result = {"tools": pages[number % len(pages)]}
            if "step" in settings or number + 1 < len(pages):
                result["nextCursor"] = str(number + settings.get("step", 1))
            send(id=request["id"], result=result)
        case "tools/call":
            call(request["id"], params)
        case "notifications/cancelled" if "cancelled" in settings:
            open(settings["cancelled"], "w").close()
        case _ if "id" in request:
            send(id=request["id"], error={"code": -32601, "message": "Method not found"})

if settings.get("stubborn"):
    time.sleep(60)
