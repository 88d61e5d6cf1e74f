"""A loopback Hugging Face hub, and a tiny checkpoint for it to serve."""

import hashlib
import importlib.util
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

COMMIT = "c0ffee" * 6 + "beef"


class Hub(ThreadingHTTPServer):
    """Serves `files` for any repository, with weights behind a redirect as the real hub has."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), HubHandler)
        self.files = {}
        self.requests = []
        self.downloads = []  # (file, offset)
        self.status = None
        self.faults = []  # one for each download of weights: drop, stall, damage or ignore range
        self.claimed_size = None
        self.released = threading.Event()


class HubHandler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_GET(self):
        hub = self.server
        hub.requests.append((self.path, self.headers["Authorization"]))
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


@pytest.fixture
def cache(tmp_path, monkeypatch):
    for module in ("filelock", "gguf", "platformdirs", "xllamacpp"):
        if importlib.util.find_spec(module) is None:
            pytest.skip("needs the local extra")
    monkeypatch.setenv("UAIFX_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(autouse=True)
def hub(monkeypatch):
    with Hub() as hub:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
        monkeypatch.delenv("HF_TOKEN", raising=False)
        thread = threading.Thread(target=hub.serve_forever, args=(0.01,))
        thread.start()
        yield hub
        hub.released.set()
        hub.shutdown()
        thread.join()


@pytest.fixture
def checkpoint(hub, cache):
    """Puts a one-layer SmolLM2 with random weights on the hub, and gives those weights."""
    import numpy as np
    from gguf.vocab import bytes_to_unicode

    control = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    tokens = [*control, *bytes_to_unicode().values(), "ab"]
    shapes = {
        "embed_tokens": (len(tokens), 64),
        "norm": (64,),
        "layers.0.input_layernorm": (64,),
        "layers.0.post_attention_layernorm": (64,),
        "layers.0.self_attn.q_proj": (64, 64),
        "layers.0.self_attn.k_proj": (32, 64),
        "layers.0.self_attn.v_proj": (32, 64),
        "layers.0.self_attn.o_proj": (64, 64),
        "layers.0.mlp.gate_proj": (96, 64),
        "layers.0.mlp.up_proj": (96, 64),
        "layers.0.mlp.down_proj": (64, 96),
    }
    random = np.random.default_rng(0)
    weights, header, data = {}, {"__metadata__": {"format": "pt"}}, b""
    for name, shape in shapes.items():
        weights[name] = (random.integers(-64, 64, shape) / 64).astype("<f4")  # exact in bfloat16
        start, data = len(data), data + weights[name].view("<u2")[..., 1::2].tobytes()
        entry = {"dtype": "BF16", "shape": shape, "data_offsets": [start, len(data)]}
        header[f"model.{name}.weight"] = entry
    config = {
        "num_hidden_layers": 1,
        "max_position_embeddings": 8192,
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "rms_norm_eps": 1e-5,
        "rope_theta": 100000,
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
    tokenizer = {
        "added_tokens": [{"content": token} for token in control],
        "model": {"vocab": {token: id for id, token in enumerate(tokens)}, "merges": ["a b"]},
    }
    encoded = json.dumps(header).encode()
    hub.files["model.safetensors"] = len(encoded).to_bytes(8, "little") + encoded + data
    hub.files["config.json"] = json.dumps(config).encode()
    hub.files["tokenizer.json"] = json.dumps(tokenizer).encode()
    return weights
