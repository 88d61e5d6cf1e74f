"""A Hugging Face hub on a loopback socket."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "c0ffee" * 6 + "beef"


class Hub(ThreadingHTTPServer):
    """Serves `files` for any repository, with weights behind a redirect as the real hub has."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), HubHandler)
        self.files = {}
        self.requests = []
        self.downloads = []  # (file, offset)
        self.status = None
        self.answer = None  # a function of the handler, in place of all else
        self.faults = []  # one for each download of weights: drop, stall, damage or ignore range
        self.claimed_size = None
        self.released = threading.Event()


class HubHandler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_GET(self):
        hub = self.server
        hub.requests.append((self.path, self.headers["Authorization"]))
        if hub.answer:
            return hub.answer(self)
        if hub.status:
            return self.answer(hub.status, {"Content-Type": "text/html"}, b"<html>No</html>")
        if self.path.startswith("/api/models/"):
            listing = {"siblings": [{"rfilename": name} for name in hub.files]}
            return self.answer(200, {}, json.dumps(listing).encode())
        on_cdn = self.path.startswith("/cdn/")
        name = self.path.split("/", 2 if on_cdn else 5)[-1]
        if name not in hub.files:
            return self.answer(404, {})
        data = hub.files[name]
        if name.endswith(".json"):
            return self.answer(200, {"X-Repo-Commit": COMMIT, "ETag": '"small"'}, data)
        if on_cdn:
            return self.send_weights(name, data)
        headers = {
            "Location": f"http://localhost:{hub.server_port}/cdn/{name}",
            "X-Repo-Commit": COMMIT,
            "X-Linked-Size": hub.claimed_size or len(data),
            "X-Linked-ETag": f'"{hashlib.sha256(data).hexdigest()}"',
        }
        return self.answer(302, headers)

    do_HEAD = do_GET

    def send_weights(self, name, data):
        hub = self.server
        fault = hub.faults.pop(0) if hub.faults else None
        offset = int(self.headers.get("Range", "bytes=0-")[6:-1])
        hub.downloads.append((name, offset))
        if fault == "ignore range":
            offset = 0
        body = data[offset:]
        headers = {"Content-Length": len(body)}
        if fault in ("drop", "stall"):
            body = body[: len(body) // 2]
        elif fault == "damage":
            body = body[:-1] + bytes([body[-1] ^ 1])
        self.answer(206 if offset else 200, headers, body)
        if fault == "stall":
            hub.released.wait()

    def answer(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)
