"""Converts a Llama-architecture checkpoint to an 8-bit OpenVINO folder, without torch.

OpenVINO builds the graph and the tokenizer from a GGUF file. That format has a scale for every 32
weights, which slows the CPU's integer kernels. So all blocks of a row are written with one scale, and
the graph is then rewritten to hold that scale once: prompts are read about 1.6 times as fast.
"""

import json
import shutil
import sys
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16, which safetensors needs)
import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from misstep.models.telemetry import turn_off_telemetry

BLOCK = 32
_ROWS_AT_ONCE = 64


def convert(source: Path, target: Path) -> None:
    turn_off_telemetry()
    import openvino_genai

    scratch = target / "scratch"
    scratch.mkdir()
    _write_gguf(source, scratch / "model.gguf")
    print("> building the graph", flush=True)
    scheduler = openvino_genai.SchedulerConfig()
    openvino_genai.ContinuousBatchingPipeline(
        scratch / "model.gguf", scheduler, "CPU", {"enable_save_ov_model": True}
    )
    openvino_genai.Tokenizer(scratch / "model.gguf", enable_save_ov_model=True)
    (scratch / "model.gguf").unlink()
    print("> saving", flush=True)
    _save_with_row_scales(scratch / "openvino_model.xml", target / "openvino_model.xml")
    for file in [*scratch.glob("openvino_*tokenizer.*"), source / "config.json"]:
        shutil.copyfile(file, target / file.name)
    shutil.rmtree(scratch)


def _write_gguf(source: Path, path: Path) -> None:
    config = json.loads((source / "config.json").read_text(encoding="utf-8"))
    writer = gguf.GGUFWriter(path, "llama")
    _describe_model(writer, config)
    _describe_tokenizer(writer, source, config["vocab_size"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    tensors = []
    for file in sorted(source.glob("*.safetensors")):
        with safe_open(file, "np") as weights:
            tensors += [(file, key) for key in weights.offset_keys()]
    if not tensors:
        raise SystemExit("the model has no safetensors weights")
    for done, (file, key) in enumerate(tensors):
        if done % (len(tensors) // 4 + 1) == 0:
            print(f"> quantising, {done} of {len(tensors)} tensors", flush=True)
        with safe_open(file, "np") as weights:
            tensor = weights.get_tensor(key)
        count = heads.get(key.split(".")[-2])
        if count:
            # GGUF interleaves the two rotary halves of each head.
            tensor = tensor.reshape(count, 2, -1, tensor.shape[-1]).swapaxes(1, 2).reshape(tensor.shape)
        name = names.get_name(key, try_suffixes=(".weight",)) or key
        if tensor.ndim == 1:
            writer.add_tensor(name, tensor.astype(np.float32))
        else:
            writer.add_tensor(name, _quantise(tensor), raw_dtype=gguf.GGMLQuantizationType.Q8_0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _describe_model(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    head_size = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    writer.add_name("model")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base(config.get("rope_theta", 10_000))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def _describe_tokenizer(writer: gguf.GGUFWriter, source: Path, size: int) -> None:
    tokenizer = json.loads((source / "tokenizer.json").read_text(encoding="utf-8"))
    steps = (tokenizer.get("pre_tokenizer") or {}).get("pretokenizers", [])
    if [step["type"] for step in steps] != ["Digits", "ByteLevel"]:
        raise SystemExit("its tokenizer is not of SmolLM's kind; give a GGUF file or an OpenVINO folder")
    added = {token["id"]: token["content"] for token in tokenizer["added_tokens"]}
    tokens = {index: token for token, index in tokenizer["model"]["vocab"].items()} | added
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([tokens.get(index, f"[PAD{index}]") for index in range(size)])
    kinds = [gguf.TokenType.CONTROL if index in added else gguf.TokenType.NORMAL for index in range(size)]
    writer.add_token_types(kinds)
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(writer, quiet=True)


def _quantise(tensor: NDArray[Any]) -> NDArray[np.uint8]:
    """Q8_0 blocks (a float16 scale, then 32 signed bytes), with one scale for each whole row."""
    rows, width = tensor.shape
    blocks = np.empty((rows, width // BLOCK), dtype=[("scale", "<f2"), ("values", "i1", BLOCK)])
    for start in range(0, rows, _ROWS_AT_ONCE):
        part = slice(start, start + _ROWS_AT_ONCE)
        values = tensor[part].astype(np.float32)
        scale = np.maximum(np.abs(values).max(axis=1, keepdims=True) / 127, 1e-6).astype(np.float16)
        values /= scale.astype(np.float32)
        blocks["scale"][part] = scale
        blocks["values"][part] = np.rint(values).clip(-127, 127).reshape(len(values), -1, BLOCK)
    return blocks.view(np.uint8).reshape(rows, -1)


def _save_with_row_scales(source: Path, target: Path) -> None:
    import openvino
    from openvino import opset13 as ops

    def parent(node: Any, index: int = 0) -> Any:
        return node.input_value(index).get_node()

    model = openvino.Core().read_model(source)
    for node in model.get_ordered_ops():
        # Each weight is Reshape(Multiply(Subtract(Convert(bytes), Convert(zero point)), scales)).
        if node.get_type_name() != "Reshape" or parent(node).get_type_name() != "Multiply":
            continue
        shifted = parent(parent(node))
        if shifted.get_type_name() != "Subtract":
            continue
        values, zeros = parent(parent(shifted)).data, parent(parent(shifted, 1)).data
        weights = ops.convert(ops.constant(values.reshape(len(values), -1).copy()), "f16")
        centred = ops.subtract(weights, ops.convert(ops.constant(zeros[:, 0].copy()), "f16"))
        scaled = ops.multiply(centred, ops.constant(parent(parent(node), 1).data[:, 0].copy()))
        node.output(0).replace(scaled.output(0))
    openvino.save_model(model, target, compress_to_fp16=False)


if __name__ == "__main__":
    convert(Path(sys.argv[1]), Path(sys.argv[2]))
