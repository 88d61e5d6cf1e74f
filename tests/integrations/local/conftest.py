"""A loopback Hugging Face hub, and a tiny checkpoint for it to serve."""

import importlib.util
import json
import threading

import pytest

from tests.support.hub import Hub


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
