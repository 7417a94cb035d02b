"""The gpt2 example, run as a user would: on distilgpt2, and on tiny models that are made here."""

import json
import random
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import tokenizers

import tapegrad as tg

ROOT = Path(__file__).parents[2]
PROGRAM = Path(tg.__file__).parents[3] / "examples" / "gpt2"
PROMPTS = [
    "The meaning of life is",
    "Café déjà vu: naïve Zoë's 12,345.67 € (50%) 😀👍🏽 weren't   there\n\n",
    "In 2024, 東京 had ٣ rooms ½ full 👨‍👩‍👧<|endoftext|> Once upon",
]


def run(folder, *flags, cwd):
    words = [PROGRAM, folder, *map(str, flags)]
    return subprocess.run(words, cwd=cwd, capture_output=True, timeout=600)


@pytest.fixture
def gpt2(tmp_path):
    """Gives what was printed, all the ids, and the logits of each new token."""

    def succeed(folder, *flags):
        done = run(folder, *flags, "--record", "record", cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        record = tg.load_safetensors(tmp_path / "record")
        logits = record["logits"].to("float64").numpy() if "logits" in record else None
        return done.stdout.decode(), record["ids"].tolist(), logits

    return succeed


def plain_logits(folder, ids, adapters=None):
    """The whole sequence at once, in 64 bits and with no cache."""
    config = json.loads((folder / "config.json").read_text())
    stored = safetensors.numpy.load_file(folder / "model.safetensors") | (adapters or {})
    w = {name.removeprefix("transformer."): x for name, x in stored.items()}

    def norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return x * w[f"{name}.weight"] + w[f"{name}.bias"]

    def dense(x, name):
        y = x @ w[f"{name}.weight"] + w[f"{name}.bias"]
        if adapters:
            y += 2 * x @ w[f"{name}.lora_A.weight"].T @ w[f"{name}.lora_B.weight"].T
        return y

    x = w["wte.weight"][ids].astype("float64") + w["wpe.weight"][: len(ids)]
    for n in range(config["n_layer"]):
        packed = dense(norm(x, f"h.{n}.ln_1"), f"h.{n}.attn.c_attn")
        query, key, value = packed.reshape(len(ids), 3, config["n_head"], -1).transpose(1, 2, 0, 3)
        scores = query @ key.swapaxes(1, 2) / np.sqrt(query.shape[-1])
        scores /= n + 1 if config.get("scale_attn_by_inverse_layer_idx") else 1
        scores = np.where(np.tri(len(ids), dtype=bool), scores, -np.inf)
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        mixed = shares / shares.sum(-1, keepdims=True) @ value
        x = x + dense(mixed.swapaxes(0, 1).reshape(x.shape), f"h.{n}.attn.c_proj")
        h = dense(norm(x, f"h.{n}.ln_2"), f"h.{n}.mlp.c_fc")
        h = h * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3))) / 2
        x = x + dense(h, f"h.{n}.mlp.c_proj")
    return norm(x, "ln_f") @ w.get("lm_head.weight", w["wte.weight"]).T


def relative_error(logits, wanted):
    """Against the last rows of `wanted`, as a share of their norm."""
    wanted = wanted[-len(logits) :]
    return np.linalg.norm(logits - wanted) / np.linalg.norm(wanted)


def held_out_losses(printed):
    return [float(loss) for loss in re.findall(r"held-out loss \w+: (\S+)", printed)]


@pytest.fixture(scope="module")
def distilgpt2(published):
    return published("distilbert/distilgpt2", "config.json", "model.safetensors", "tokenizer.json")


@pytest.mark.parametrize("prompt", PROMPTS)
def test_distilgpt2_continues_like_a_plain_model(prompt, gpt2, distilgpt2):
    tokenizer = tokenizers.Tokenizer.from_file(str(distilgpt2 / "tokenizer.json"))
    start = tokenizer.encode(prompt).ids
    printed, ids, logits = gpt2(distilgpt2, "--prompt", prompt)
    assert ids[: len(start)] == start and len(ids) == len(start) + 40
    wanted = plain_logits(distilgpt2, ids[:-1])
    assert relative_error(logits, wanted) < 1e-5
    assert ids[-40:] == wanted[-40:].argmax(1).tolist()
    assert printed == prompt + tokenizer.decode(ids[-40:]) + "\n"


@pytest.mark.peers
@pytest.mark.parametrize("prompt", PROMPTS)
def test_distilgpt2_continues_like_transformers(prompt, gpt2, distilgpt2):
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(distilgpt2).eval()
    _, ids, logits = gpt2(distilgpt2, "--prompt", prompt)
    start = torch.tensor([ids[:-40]])
    greedy = model.generate(
        start, attention_mask=torch.ones_like(start), max_new_tokens=40, do_sample=False
    )
    assert ids == greedy[0].tolist()
    assert relative_error(logits, model(greedy[:, :-1]).logits[0].detach().numpy()) < 1e-5


def test_distilgpt2_in_bfloat16(gpt2, distilgpt2):
    _, ids, logits = gpt2(distilgpt2, "--prompt", PROMPTS[0], "--tokens", 8, "--dtype", "bfloat16")
    assert 1e-4 < relative_error(logits, plain_logits(distilgpt2, ids[:-1])) < 0.05


def test_fine_tuning_distilgpt2_lowers_the_held_out_loss(gpt2, distilgpt2, tmp_path):
    (tmp_path / "text").write_text((ROOT / "docs" / "indexing.md").read_text())
    flags = "--steps", 12, "--batch-size", 2, "--context", 64, "--lr", 2e-3, "--tokens", 0
    before, after = held_out_losses(gpt2(distilgpt2, "--finetune", "text", *flags)[0])
    assert after < before - 0.1


TEXT = "".join(f"{n} times {n} isn't {n * n + 1}, café 😀\n" for n in range(200))


@pytest.fixture
def tiny(tmp_path):
    """With the names of a bare GPT2Model, an untied output and both forms of the tokenizer."""
    folder = tmp_path / "tiny"
    folder.mkdir()
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator([TEXT], 320, special_tokens=["<|endoftext|>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    tokenizer.save_model(str(folder))
    config = {"vocab_size": 330, "n_positions": 2000, "n_embd": 12, "n_head": 3, "n_layer": 2}
    config |= {"n_inner": 20, "tie_word_embeddings": False, "scale_attn_by_inverse_layer_idx": True}
    (folder / "config.json").write_text(json.dumps(config | {"bos_token_id": 0}))

    shapes = {"wte.weight": (330, 12), "lm_head.weight": (330, 12), "wpe.weight": (2000, 12)}
    block = {"ln_1": (12,), "ln_2": (12,), "attn.c_attn": (12, 36), "attn.c_proj": (12, 12)}
    block |= {"mlp.c_fc": (12, 20), "mlp.c_proj": (20, 12)}
    layers = {f"h.{n}.{name}": shape for n in range(2) for name, shape in block.items()}
    for name, shape in (layers | {"ln_f": (12,)}).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    draw = np.random.default_rng(0).normal
    weights = {name: draw(0, 0.5, shape).astype("float32") for name, shape in shapes.items()}
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    return folder


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def awkward_texts():
    pieces = [*" \t\n\r\x0b\x1c\x85\xa0\u180e\u2028\u3000'sSdé\u0301٣²Ⅷ_-!😀\u200d東1", "  ", "'ll"]
    pieces += ["times", "café", "199", "<|endoftext|>", "<|end", "<pad>", "<pad>s", "aaaaaaaaa"]
    draw = random.Random(0)
    return ["".join(draw.choices(pieces, k=300)) for _ in range(5)]


@pytest.mark.parametrize("form", ["whole", "separate", "separate with settings", "added tokens"])
def test_tokens_equal_those_of_the_tokenizers_package(form, gpt2, tiny):
    tokenizer = tokenizers.Tokenizer.from_file(str(tiny / "tokenizer.json"))
    if form in ("separate with settings", "added tokens"):
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=True)
        tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
            single="<|endoftext|> $A", special_tokens=[("<|endoftext|>", 0)]
        )
        settings = {"add_prefix_space": True, "add_bos_token": True}
        (tiny / "tokenizer_config.json").write_text(json.dumps(settings))
    if form.startswith("separate"):
        (tiny / "tokenizer.json").unlink()
        merges = (tiny / "merges.txt").read_bytes()
        (tiny / "merges.txt").write_bytes(b"\xef\xbb\xbf" + merges.replace(b"\n", b"\r\n"))
    elif form == "added tokens":
        stripping = tokenizers.AddedToken("<pad>", lstrip=True, rstrip=True)
        tokenizer.add_tokens([stripping, "<pad>s", tokenizers.AddedToken("d", single_word=True)])
        tokenizer.save(str(tiny / "tokenizer.json"))
    for text in awkward_texts():
        assert gpt2(tiny, f"--prompt={text}", "--tokens", 0)[1] == tokenizer.encode(text).ids


def test_another_architecture_from_shards(gpt2, tiny):
    _, ids, logits = gpt2(tiny)
    assert ids[0] == 0 and relative_error(logits, plain_logits(tiny, ids[:-1])) < 1e-5
    weights = safetensors.numpy.load_file(tiny / "model.safetensors")
    (tiny / "model.safetensors").unlink()
    for name, x in weights.items():
        safetensors.numpy.save_file({name: x}, tiny / name)
    index = {"weight_map": {name: name for name in weights}}
    (tiny / "model.safetensors.index.json").write_text(json.dumps(index))
    assert np.array_equal(gpt2(tiny)[2], logits)


def test_sampling_follows_the_seed_and_stops_at_the_last_token(gpt2, tiny):
    flags = "--temperature", 2, "--top-k", 3
    _, ids, logits = gpt2(tiny, *flags)
    assert {np.sum(row > row[id]) for id, row in zip(ids[1:], logits, strict=True)} == {0, 1, 2}
    assert gpt2(tiny, *flags)[1] == ids != gpt2(tiny, *flags, "--seed", 1)[1]
    edit_json(tiny / "config.json", eos_token_id=[329, ids[5]])
    assert gpt2(tiny, *flags)[1] == ids[: ids.index(ids[5], 1) + 1]


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("bfloat16", 0.1)])
def test_saved_adapters_give_the_tuned_model(dtype, tolerance, gpt2, tiny, tmp_path):
    (tmp_path / "text").write_text(TEXT)
    flags = "--finetune", "text", "--context", 16, "--lr", 0.01, "--rank", 3, "--dtype", dtype
    printed, ids, logits = gpt2(tiny, *flags)
    before, after = held_out_losses(printed)
    assert after < before - 0.2
    saved = tg.load_safetensors(tmp_path / "adapters.safetensors")
    assert len(saved) == 16 and all(".lora_" in name for name in saved)
    adapters = {name: x.to("float64").numpy() for name, x in saved.items()}
    assert relative_error(logits, plain_logits(tiny, ids[:-1], adapters)) < tolerance
    again = gpt2(tiny, "--adapters", "adapters.safetensors", "--dtype", dtype)
    assert np.array_equal(again[2], logits)


def cut(path):
    path.write_bytes(path.read_bytes()[:-9])


def configured(**changes):
    return lambda folder: edit_json(folder / "config.json", **changes)


def without(*names):
    return lambda folder: [(folder / name).unlink() for name in names]


def with_merges(text):
    return lambda f: [(f / "tokenizer.json").unlink(), (f / "merges.txt").write_text(text)]


@pytest.mark.parametrize(
    ("spoil", "flags", "message"),
    [
        (without("config.json"), [], r"config\.json': No such file"),
        (without("model.safetensors"), [], r"model\.safetensors: .*No such file"),
        (without("tokenizer.json", "vocab.json"), [], r"tokenizer\.json nor vocab\.json"),
        (without("tokenizer.json", "merges.txt"), [], r"merges\.txt': No such file"),
        (lambda f: cut(f / "config.json"), [], r"config\.json': .*parse error"),
        (lambda f: cut(f / "model.safetensors"), [], r"model\.safetensors: cut off"),
        (lambda f: cut(f / "tokenizer.json"), [], r"tokenizer\.json': .*parse error"),
        (lambda f: edit_json(f / "tokenizer.json", pre_tokenizer=None), [], "json': it is not GPT"),
        (with_merges("#version: 0.2\nno such\n"), [], r"merges\.txt', line 2: .*'no'"),
        (with_merges(""), [], r"merges\.txt'.*no merges"),
        (configured(model_type="llama"), [], r"config\.json': 'model_type' is 'llama'"),
        (configured(n_head=5), [], r"config\.json': 'n_head'"),
        (configured(n_embd="12"), [], r"config\.json': 'n_embd'"),
        (configured(n_layer=3), [], r"safetensors' does not fit .*config\.json': it lacks 'h\.2"),
        (configured(n_layer=1), [], r"safetensors' does not fit .*config\.json': .* has 'h\.1"),
        (configured(n_inner=8), [], r"safetensors' does not fit (?s:.*)shape \[12, 20\]"),
        (configured(tie_word_embeddings=True), [], r"safetensors' does not fit .* are tied"),
        (without(), ["--tokens", 2000], "2000 positions"),
        (without(), ["--adapters", "tiny/model.safetensors"], "safetensors' does not hold adapt"),
        (without(), ["--finetune", "absent"], "'absent': No such file"),
        (without(), ["--finetune", "/dev/null"], "'/dev/null' has only 0 tokens"),
        (without(), ["--finetune", "tiny/merges.txt", "--save", "no/a"], "'no/a': No such file"),
        (without(), ["--finetune", "tiny/merges.txt", "--save", "tiny"], "'tiny': it is a folder"),
        (without(), ["--record", "tiny/model.safetensors"], "safetensors': it is an input"),
        (lambda f: (f / "model.safetensors").rename(f / "pytorch_model.bin"), [], "is a pickle"),
    ],
)
def test_an_error_names_the_file(spoil, flags, message, tiny, tmp_path):
    spoil(tiny)
    done = run(tiny, *flags, cwd=tmp_path)
    assert done.returncode == 1 and re.search(message, done.stderr.decode()), done.stderr
