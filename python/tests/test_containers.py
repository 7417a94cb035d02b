"""Containers, and finding and replacing children."""

import copy
import pickle

import pytest

import tapegrad as tg
from tapegrad import nn


def adding(number):
    return nn.Lambda(lambda x: x + number)


def run_all(layers):
    return nn.Sequential(*layers)(tg.zeros(())).item()


def test_a_list_acts_like_pythons_and_names_by_position():
    layers = [nn.Linear(1, size) for size in range(1, 7)]
    ours, plain = nn.ModuleList(iter(layers[:2])), layers[:2]
    for items in ours, plain:
        items.append(layers[2])
        items += layers[3:5]
        items.insert(1, layers[5])
        items[-1] = layers[0]
        del items[2]
    assert list(ours) == plain and list(ours[::-2]) == plain[::-2] and ours[-2] is plain[-2]
    assert ours.named_children() == [(str(i), layer) for i, layer in enumerate(plain)]
    assert [len(ours.state_dict()[f"{i}.bias"]) for i in range(len(ours))] == [1, 6, 3, 4, 1]


def test_a_dict_keeps_the_order_of_insertion():
    modules = nn.ModuleDict({"z": nn.Linear(1, 1), "a": adding(1)})
    modules["m"] = nn.Dropout()
    modules.update([("a", adding(2))])
    assert list(modules) == modules.keys() == ["z", "a", "m"] and len(modules) == 3
    assert modules["a"](1) == 3 and "z" in modules and "train" not in modules
    assert list(modules.state_dict()) == ["z.bias", "z.weight"]
    assert not modules.eval()["m"].training
    del modules["z"]
    assert modules.parameters() == [] and list(dict(modules)) == ["a", "m"]


def test_containers_refuse_what_they_cannot_hold():
    items, modules = nn.ModuleList([nn.ReLU()]), nn.ModuleDict({"a": nn.ReLU()})
    with pytest.raises(tg.errors.DTypeError, match="Lambda"):
        items.extend([nn.ReLU(), tg.relu])
    with pytest.raises(tg.errors.IndexError, match=r"ModuleList: position 1 .*\[-1, 1\)"):
        items[1] = nn.ReLU()
    with pytest.raises(tg.errors.ValueError, match="own child"):
        items.append(nn.Sequential(items))
    for name in "", "a.b", "keys", "training":
        with pytest.raises(tg.errors.ValueError, match=f"'{name}'"):
            modules.update({"fine": nn.ReLU(), name: nn.ReLU()})
    with pytest.raises(KeyError, match="'b'"):
        modules["b"]
    with pytest.raises(tg.errors.DTypeError, match="Lambda"):
        nn.Lambda(3)
    assert len(items) == len(modules) == 1


def test_a_replaced_child_is_the_one_that_runs():
    model = nn.Sequential(adding(1), nn.Sequential(adding(10), nn.Identity(8, bias=False)))
    model[0] = adding(2)
    wrapped = model.replace_module("1.0", nn.Sequential(model.get_submodule("1.0"), adding(100)))
    assert model(0) == 112 and model[1][0] is wrapped and model.get_submodule("") is model
    with pytest.raises(tg.errors.ValueError, match=r"replace_module: there is no module '1\.2'"):
        model.replace_module("1.2", nn.ReLU())
    with pytest.raises(tg.errors.ValueError, match="own child"):
        model.replace_module("1.0", model)


def test_a_sequential_runs_a_layer_that_is_added_by_name():
    model = nn.Sequential(adding(1))
    model.add_module("middle", adding(10))
    model.append(adding(100))
    model.add_module("middle", adding(20))
    assert model(0) == 121 and [name for name, _ in model.named_children()] == ["0", "middle", "2"]
    model[1] = adding(30)
    assert copy.deepcopy(model)(0) == 131 and model[1] is model.middle
    for parent, name, child in [
        (model, "7", nn.ReLU()),
        (model, "a.b", nn.ReLU()),
        (model, "again", model),
        (nn.ModuleList(), "a", nn.ReLU()),
        (nn.Linear(1, 1), "weight", nn.ReLU()),
    ]:
        with pytest.raises(tg.errors.ValueError):
            parent.add_module(name, child)
    assert len(model) == 3


def test_named_modules_lists_parents_first_and_each_once():
    shared = nn.Sequential(nn.ReLU())
    model = nn.ModuleDict({"a": shared, "b": nn.ModuleList([nn.Tanh(), shared])})
    assert [name for name, _ in model.named_modules()] == ["", "a", "a.0", "b", "b.0"]
    assert all(model.get_submodule(name) is module for name, module in model.named_modules())


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_containers_can_be_copied(duplicate):
    model = nn.ModuleDict({"a": nn.ModuleList([nn.Lambda(tg.exp), nn.Identity()])})
    model.register_buffer("mask", tg.ones(2), persistent=False)
    twin = duplicate(model)
    assert run_all(twin["a"]) == 1 and twin.state_dict() == {} and twin.mask.tolist() == [1, 1]
