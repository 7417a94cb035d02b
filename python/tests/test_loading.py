"""load_state_dict's options and readers, and published weights."""

import json
import sys

import numpy as np
import pytest
import safetensors.numpy

import tapegrad as tg
from tapegrad import nn


def as_safetensors(state, folder):
    safetensors.numpy.save_file(state, folder / "state")
    return tg.SafetensorsReader(folder / "state")


def as_shards(state, folder):
    files = {name: f"part-{number}" for number, name in enumerate(state)}
    for name, file in files.items():
        safetensors.numpy.save_file({name: state[name]}, folder / file)
    (folder / "index.json").write_text(json.dumps({"weight_map": files}, indent=2))
    return tg.SafetensorsReader(folder / "index.json")


def as_npz(state, folder):
    np.savez(folder / "state.npz", **{name: np.asfortranarray(x) for name, x in state.items()})
    return tg.NpzReader(folder / "state.npz")


@pytest.mark.parametrize("stored", [lambda state, _: state, as_safetensors, as_shards, as_npz])
def test_options_and_ties(stored, tmp_path):
    model = nn.Sequential(nn.Embedding(300, 200), nn.Linear(200, 300))
    model[1].weight = model[0].weight
    model[1].register_buffer("mask", tg.ones(2), persistent=False)
    table = np.random.default_rng(0).normal(size=(300, 200))
    state = stored({"net.0.weight": table, "net.1.mask": np.zeros(2)}, tmp_path)
    with pytest.raises(tg.errors.ValueError, match=r"'1\.bias' is missing\n.*'1\.mask' is not"):
        model.load_state_dict(state, prefix="net.")
    result = model.load_state_dict(state, strict=False, prefix="net.")
    assert (result.missing, result.unexpected) == (["1.bias"], ["1.mask"])
    assert np.array_equal(model[1].weight.numpy(), table.astype("float32"))
    assert model[1].mask.tolist() == [1, 1]


def test_a_buffer_that_is_not_persistent_stays_out_of_checkpoints(tmp_path):
    model = nn.Linear(2, 2)
    model.register_buffer("mask", tg.ones(2), persistent=False)
    assert model.to("float64").mask.dtype == tg.float64 and len(model.named_buffers()) == 1
    nn.save_checkpoint(tmp_path / "run", model, tg.optim.SGD(model.parameters()))
    assert "model.mask" not in tg.load_safetensors(tmp_path / "run")
    nn.load_checkpoint(tmp_path / "run", model)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("save", "source", "most_megabytes"),
    [
        ("save_safetensors", "SafetensorsReader", 4),
        ("save_npz", "NpzReader", 32),
        ("save_safetensors", "load_safetensors", 4),
    ],
)
def test_resident_memory(save, source, most_megabytes, tmp_path, run_python):
    """Tensors of 12 to 26 MiB, so that no freed block serves the next one."""
    getattr(tg, save)(tmp_path / "state", {f"t{n}": tg.ones(n << 18) for n in range(12, 27, 2)})
    run_python(f"""
        import re
        from pathlib import Path
        import tapegrad as tg

        def peak():
            return int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])

        model = tg.nn.Module()
        for n in range(12, 27, 2):
            model.register_buffer(f"t{{n}}", tg.full((n << 18,), 2.0))
        state = tg.{source}("state")
        before = peak()
        model.load_state_dict(state)
        assert peak() - before < {most_megabytes} * 1024, peak() - before
        assert all(x.min() == x.max() == 1 for x in model.state_dict().values())
    """)


class BasicBlock(nn.Module):
    def __init__(self, inputs, outputs):
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride=stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = nn.Identity()
        if stride > 1:
            thinning = nn.Conv2d(inputs, outputs, 1, stride=stride, bias=False)
            self.downsample = nn.Sequential(thinning, nn.BatchNorm2d(outputs))

    def forward(self, x):
        return tg.relu(self.bn2(self.conv2(tg.relu(self.bn1(self.conv1(x))))) + self.downsample(x))


def resnet18():
    parts = {
        "conv1": nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False),
        "bn1": nn.BatchNorm2d(64),
        "act1": nn.ReLU(),
        "maxpool": nn.MaxPool2d(3, stride=2, padding=1),
    }
    for number, (narrow, wide) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        parts[f"layer{number}"] = nn.Sequential(BasicBlock(narrow, wide), BasicBlock(wide, wide))
    parts["global_pool"] = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
    return nn.ModuleDict({**parts, "fc": nn.Linear(512, 1000)})


@pytest.mark.peers
def test_resnet18_loads_by_its_own_names_and_matches_timm(published):
    import timm
    import torch

    name = "timm/resnet18.a1_in1k"
    reader = tg.SafetensorsReader(
        published(name, "model.safetensors", "config.json") / "model.safetensors"
    )
    ours, theirs = resnet18(), timm.create_model(f"hf-hub:{name}", pretrained=True)
    assert ours.load_state_dict(reader) == ([], [])
    images = np.random.default_rng(0).normal(size=(2, 3, 224, 199))

    def error(x, wanted):
        wanted = wanted.detach().numpy()
        return np.linalg.norm(x.numpy() - wanted) / np.linalg.norm(wanted)

    forward = nn.Sequential(*ours.eval().values())
    single = images.astype("float32")
    assert error(forward(single), theirs.eval()(torch.tensor(single))) < 1e-5

    # In 64 bits, where no ReLU's input changes its sign by rounding.
    ours.train().to("float64")
    tg.cross_entropy(forward(images), [3, 500]).backward()
    logits = theirs.train().double()(torch.tensor(images))
    torch.nn.functional.cross_entropy(logits, torch.tensor([3, 500])).backward()
    for key, x in ours.named_parameters():
        assert error(x.grad, theirs.get_parameter(key).grad) < 1e-10, key
    for key, x in ours.named_buffers():
        assert error(x, theirs.get_buffer(key)) < 1e-10, key
