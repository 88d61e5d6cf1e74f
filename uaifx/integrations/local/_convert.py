"""Turns a SmolLM2 checkpoint into a GGUF, one tensor at a time. Blocking: runs in the worker."""

import json
from collections.abc import Iterator
from contextlib import closing
from importlib.resources import files
from math import prod
from pathlib import Path
from typing import Any

import attrs
import gguf
import numpy as np
from gguf import GGMLQuantizationType as Quantization
from numpy.typing import NDArray


@attrs.frozen
class _Tensor:
    name: str
    shape: tuple[int, ...]
    offset: int
    size: int


def convert(
    config_file: Path, tokenizer_file: Path, weights_file: Path, output: Path, quantization: str
) -> Iterator[tuple[int, int]]:
    """Write `output`, yielding the checkpoint's bytes done and in all."""
    config = json.loads(config_file.read_bytes())
    tensors = _list_tensors(weights_file)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    done, total = 0, sum(tensor.size for tensor in tensors)
    yield done, total
    with closing(gguf.GGUFWriter(output, "llama")) as writer:
        _add_architecture(writer, config)
        _add_tokenizer(writer, config, json.loads(tokenizer_file.read_bytes()))
        for tensor in tensors:
            stored_as = _storage_type(tensor, quantization)
            writer.add_tensor_info(
                f"{names[tensor.name.removesuffix('.weight')]}.weight",
                tensor.shape,
                np.dtype(np.float32),
                prod(gguf.quant_shape_to_byte_shape(tensor.shape, stored_as)),
                raw_dtype=stored_as,
            )
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for tensor in tensors:
            values = _read_bfloat16(weights_file, tensor)
            if ".q_proj." in tensor.name:
                values = _interleave_rotary_halves(values, config["num_attention_heads"])
            elif ".k_proj." in tensor.name:
                values = _interleave_rotary_halves(values, config["num_key_value_heads"])
            writer.write_tensor_data(gguf.quantize(values, _storage_type(tensor, quantization)))
            done += tensor.size
            yield done, total


def _add_architecture(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def _add_tokenizer(
    writer: gguf.GGUFWriter, config: dict[str, Any], tokenizer: dict[str, Any]
) -> None:
    token_ids = tokenizer["model"]["vocab"]
    tokens = sorted(token_ids, key=token_ids.get)
    control = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in control else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(files(__package__).joinpath("_smollm2.jinja").read_text("utf-8"))


def _list_tensors(weights_file: Path) -> list[_Tensor]:
    # A safetensors file is the length of a JSON header, the header, then the data it points into.
    with weights_file.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        data_start = file.tell()
    header.pop("__metadata__", None)
    tensors = []
    for name, entry in header.items():
        start, end = entry["data_offsets"]
        tensors.append(_Tensor(name, tuple(entry["shape"]), data_start + start, end - start))
    return tensors


def _storage_type(tensor: _Tensor, quantization: str) -> Quantization:
    if len(tensor.shape) == 1:
        return Quantization.F32
    # The embedding doubles as the output layer, where coarse rounding hurts most.
    return Quantization.Q8_0 if "embed_tokens" in tensor.name else Quantization[quantization]


def _read_bfloat16(weights_file: Path, tensor: _Tensor) -> NDArray[np.float32]:
    # NumPy has no bfloat16, which is the upper half of a float32.
    bits = np.fromfile(weights_file, "<u2", prod(tensor.shape), offset=tensor.offset).astype("u4")
    bits <<= 16
    return bits.view(np.float32).reshape(tensor.shape)


def _interleave_rotary_halves(values: NDArray[np.float32], heads: int) -> NDArray[np.float32]:
    """The checkpoint rotates row i of a head with row i + half; llama.cpp rotates neighbours."""
    rows, columns = values.shape
    return values.reshape(heads, 2, -1, columns).swapaxes(1, 2).reshape(rows, columns)
