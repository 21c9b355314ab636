"""Random models of each family, saved as `transformers` does, and their logits in plain NumPy."""

import json
import string

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

LETTERS = string.ascii_lowercase + " .,'"
VOCABULARY = 40
TEXT = (
    "the quick brown fox jumps over the lazy dog. pack my box with five dozen liquor jugs, "
    "and don't forget the eggs. a small model reads one letter at a time, so a few lines of text "
    "give it some hundred tokens to look at, which is enough to find the range of every tensor."
)
_LLAMA = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": VOCABULARY,
    "max_position_embeddings": 64,
    "rms_norm_eps": 1e-5,
    "rope_theta": 100.0,
}
CONFIGS = {
    "llama": {**_LLAMA, "model_type": "llama", "tie_word_embeddings": True},
    "qwen2": {**_LLAMA, "model_type": "qwen2", "num_key_value_heads": 1, "intermediate_size": 44},
    "mistral": {**_LLAMA, "model_type": "mistral", "sliding_window": 5, "head_dim": 12},
    "gpt2": {
        "model_type": "gpt2",
        "n_embd": 32,
        "n_head": 2,
        "n_layer": 2,
        "n_positions": 64,
        "vocab_size": VOCABULARY,
    },
}


def encode(text):
    return [LETTERS.index(letter) for letter in text]


def save_model(folder, family, **changes):
    """Gives the weights by name."""
    config = CONFIGS[family] | changes
    generator, weights = np.random.default_rng(5), {}
    for name, shape in _shapes(config).items():
        spread = 0.3 if len(shape) == 1 else 0.2
        is_gain = len(shape) == 1 and name.endswith("weight")
        values = generator.normal(1 if is_gain else 0, spread, shape)
        weights[name] = values.astype(np.float32 if family == "gpt2" else ml_dtypes.bfloat16)
    folder.mkdir(exist_ok=True)
    save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    letters = LETTERS + string.digits
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "model": {"type": "BPE", "vocab": {c: n for n, c in enumerate(letters)}, "merges": []},
        "decoder": {"type": "Fuse"},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "text.txt").write_text(TEXT)
    return {name: values.astype(np.float64) for name, values in weights.items()}


def _shapes(config):
    if config["model_type"] == "gpt2":
        width = config["n_embd"]
        shapes = {"wte.weight": (VOCABULARY, width), "wpe.weight": (config["n_positions"], width)}
        parts = {
            "ln_1": (width,),
            "attn.c_attn": (width, 3 * width),
            "attn.c_proj": (width, width),
            "ln_2": (width,),
            "mlp.c_fc": (width, 4 * width),
            "mlp.c_proj": (4 * width, width),
        }
        named = {f"h.{n}.{k}": v for n in range(config["n_layer"]) for k, v in parts.items()}
        for name, shape in {**named, "ln_f": (width,)}.items():
            shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
        return {f"transformer.{name}": shape for name, shape in shapes.items()}
    width, hidden = config["hidden_size"], config["intermediate_size"]
    size = config.get("head_dim", width // config["num_attention_heads"])
    queries, keys = size * config["num_attention_heads"], size * config["num_key_value_heads"]
    parts = {
        "input_layernorm.weight": (width,),
        "post_attention_layernorm.weight": (width,),
        "self_attn.o_proj.weight": (width, queries),
        "mlp.gate_proj.weight": (hidden, width),
        "mlp.up_proj.weight": (hidden, width),
        "mlp.down_proj.weight": (width, hidden),
    }
    for letter, outputs in zip("qkv", (queries, keys, keys), strict=True):
        parts[f"self_attn.{letter}_proj.weight"] = (outputs, width)
        if config["model_type"] == "qwen2":
            parts[f"self_attn.{letter}_proj.bias"] = (outputs,)
    layers = range(config["num_hidden_layers"])
    shapes = {f"model.layers.{n}.{name}": shape for n in layers for name, shape in parts.items()}
    shapes |= {"model.embed_tokens.weight": (VOCABULARY, width), "model.norm.weight": (width,)}
    if not config.get("tie_word_embeddings"):
        shapes["lm_head.weight"] = (VOCABULARY, width)
    return shapes


def float_logits(family, weights, tokens):
    """After each token, less their mean."""
    logits = (_gpt2 if family == "gpt2" else _llama)(CONFIGS[family], weights, tokens)
    return logits - logits.mean(1, keepdims=True)


def _attend(queries, keys, values, window):
    """Each is `[tokens, heads, channels]`."""
    result = np.zeros_like(queries)
    for t, head in np.ndindex(queries.shape[:2]):
        seen = slice(max(t + 1 - window, 0), t + 1), head * keys.shape[1] // queries.shape[1]
        powers = np.exp(keys[seen] @ queries[t, head] / np.sqrt(queries.shape[2]))
        result[t, head] = powers @ values[seen] / powers.sum()
    return result.reshape(len(result), -1)


def _llama(config, weights, tokens):
    def norm(x, name):
        return x / np.sqrt((x**2).mean(1, keepdims=True) + 1e-5) * weights[f"{name}.weight"]

    def dense(x, name):
        return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)

    def rope(x):
        half = x.shape[2] // 2
        angles = np.outer(range(len(x)), config["rope_theta"] ** -(np.arange(half) / half))
        turned = (x[..., :half] + 1j * x[..., half:]) * np.exp(1j * angles)[:, None]
        return np.concatenate([turned.real, turned.imag], 2)

    table = weights["model.embed_tokens.weight"]
    x, size = table[tokens], config.get("head_dim", 8)
    for n in range(config["num_hidden_layers"]):
        layer = f"model.layers.{n}"
        y = norm(x, f"{layer}.input_layernorm")
        q, k, v = (dense(y, f"{layer}.self_attn.{c}_proj").reshape(len(y), -1, size) for c in "qkv")
        attended = _attend(rope(q), rope(k), v, config.get("sliding_window", len(y)))
        x = x + dense(attended, f"{layer}.self_attn.o_proj")
        y = norm(x, f"{layer}.post_attention_layernorm")
        gate = dense(y, f"{layer}.mlp.gate_proj")
        hidden = gate / (1 + np.exp(-gate)) * dense(y, f"{layer}.mlp.up_proj")
        x = x + dense(hidden, f"{layer}.mlp.down_proj")
    return norm(x, "model.norm") @ weights.get("lm_head.weight", table).T


def _gpt2(config, weights, tokens):
    weights = {name.removeprefix("transformer."): values for name, values in weights.items()}

    def norm(x, name):
        unit = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
        return unit * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def dense(x, name):
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    x = weights["wte.weight"][tokens] + weights["wpe.weight"][: len(tokens)]
    for n in range(config["n_layer"]):
        joined = dense(norm(x, f"h.{n}.ln_1"), f"h.{n}.attn.c_attn")
        q, k, v = (part.reshape(len(x), config["n_head"], -1) for part in np.split(joined, 3, 1))
        x = x + dense(_attend(q, k, v, len(x)), f"h.{n}.attn.c_proj")
        y = dense(norm(x, f"h.{n}.ln_2"), f"h.{n}.mlp.c_fc")
        hidden = y * (1 + np.tanh(np.sqrt(2 / np.pi) * (y + 0.044715 * y**3))) / 2
        x = x + dense(hidden, f"h.{n}.mlp.c_proj")
    return norm(x, "ln_f") @ weights["wte.weight"].T
