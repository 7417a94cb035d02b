"""Whatever holds state can be copied and pickled, and carries on alike."""

import copy
import pickle

import numpy as np
import pytest

import tapegrad as tg
from tapegrad import nn, optim

pytestmark = [pytest.mark.usefixtures("no_leaks"), pytest.mark.filterwarnings("error")]


@pytest.fixture(params=["deepcopy", 0, pickle.HIGHEST_PROTOCOL])
def duplicate(request):
    if request.param == "deepcopy":
        return copy.deepcopy
    return lambda value: pickle.loads(pickle.dumps(value, request.param))


def test_a_leaf_keeps_its_gradient(duplicate):
    x = tg.tensor([1, 2], tg.bfloat16, requires_grad=True)
    (x * x).sum().backward()
    for twin in duplicate(x), copy.copy(x):
        twin.sum().backward()
        assert (twin.grad.tolist(), x.grad.tolist()) == ([3, 5], [2, 4])


def test_a_gradient_of_rows_stays_rows(duplicate):
    table = tg.zeros((1000, 2), requires_grad=True)
    tg.embedding([7], table).sum().backward()
    twin = duplicate(table)
    for x in table, twin:
        assert [part.tolist() for part in tg.row_grad(x)] == [[7], [[1, 1]]]


def test_two_handles_to_one_tensor_stay_one(duplicate):
    x = tg.ones(2, requires_grad=True)
    x.sum().backward()
    (handle,) = tg.optim.SGD([x], lr=1).parameters()
    assert handle is not x
    twin, other = duplicate([x, handle])
    other.sum().backward()
    assert twin.grad.tolist() == [2, 2]
    twin, grad = duplicate([x, x.grad])
    grad.fill_(0)
    assert (twin.grad.tolist(), x.grad.tolist()) == ([0, 0], [1, 1])


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("tracked", [False, True])
def test_views_follow_the_copy_of_their_base(duplicate, order, tracked):
    x = tg.zeros((2, 3), requires_grad=tracked)
    originals = [x, x.T, x[1, ::-2], x.detach()]
    with tg.no_grad():
        base, transposed, part, detached = duplicate(originals[::order])[::order]
        base += tg.arange(6).reshape((2, 3))
    assert (transposed.tolist(), part.tolist()) == ([[0, 3], [1, 4], [2, 5]], [5, 3])
    assert (detached.tolist(), detached.requires_grad) == (base.tolist(), False)
    assert (base.requires_grad, x.any().item()) == (tracked, False)
    base.requires_grad_()
    part.sum().backward()
    assert base.grad.tolist() == [[0, 0, 0], [1, 0, 1]]


@pytest.mark.parametrize("order", [1, -1])
def test_a_view_of_a_detached_weight_follows_the_weight(duplicate, order):
    weight = tg.zeros((1, 2), requires_grad=True)
    twin, turned = duplicate([weight, weight.detach().T][::order])[::order]
    twin.detach().fill_(3)
    assert (turned.tolist(), turned.requires_grad) == ([[3], [3]], False)


@pytest.mark.parametrize("order", [1, -1])
def test_a_view_keeps_the_gradient_that_it_retained(duplicate, order):
    x = tg.ones(2, requires_grad=True)
    first = x[0]
    first.retain_grad()
    (first * 3).backward()
    x, first = duplicate([x, first][::order])[::order]
    first.backward()
    assert (x.grad.tolist(), first.grad.item()) == ([4, 0], 4)


def test_a_view_by_itself_takes_only_its_own_elements():
    table = tg.zeros((1000, 100), requires_grad=True)
    assert len(pickle.dumps(table[3])) < 2000
    twin = copy.deepcopy(table[3, :1].broadcast_to((2,)))
    assert (twin.is_leaf, twin.requires_grad, twin.is_contiguous()) == (True, True, True)


def test_a_pickler_that_is_used_again_sees_new_values(tmp_path):
    x = tg.zeros(2)
    with open(tmp_path / "stream", "w+b") as file:
        pickler = pickle.Pickler(file)
        pickler.dump(x)
        x += 1
        pickler.dump(x[:1])
        file.seek(0)
        unpickler = pickle.Unpickler(file)
        assert [unpickler.load().tolist() for _ in range(2)] == [[0, 0], [1]]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("cls", "options"),
    [
        (optim.SGD, {"momentum": 0.9}),
        (optim.Adam, {"betas": (0.5, 0.6), "lazy": True}),
        (optim.AdamW, {}),
        (optim.Adagrad, {"lr_decay": 0.1}),
    ],
)
def test_an_optimizer_trains_the_copy_of_its_model(duplicate, order, cls, options):
    def train(model, optimizer):
        optimizer.step()
        optimizer.zero_grad()
        model([1, 3, 3]).square().sum().backward()

    model = nn.Sequential(nn.Embedding(5, 2), nn.Linear(2, 5))
    model[1].weight = model[0].weight
    optimizer = cls(iter(model[0].parameters()), lr=0.1, **options)
    optimizer.add_param_group(model[1].bias, weight_decay=0.5)
    optimizer.set_lr(0.2, 1)
    optimizer.set_lr_factor(0.5)
    for _ in range(3):
        train(model, optimizer)
    twins = duplicate([model, optimizer][::order])[::order]
    for pair in [(model, optimizer), twins] * 2:
        train(*pair)
    for ours, theirs in zip(model.parameters(), twins[0].parameters(), strict=True):
        assert ours.tolist() == theirs.tolist()


class Dealer(nn.Batches):
    def __init__(self, name):
        super().__init__(11, 4, seed=5, drop_last=True, rank=1, world_size=2)
        self.name = name


def test_generators_and_batches(duplicate):
    generator = tg.Generator(2**63 + 1)
    tg.rand(3, generator=generator)
    for original in generator, tg.default_generator():
        twin = duplicate(original)
        assert tg.rand(3, generator=twin).tolist() == tg.rand(3, generator=original).tolist()
    twin = duplicate(Dealer("mine"))
    assert (twin.name, twin.at(5).tolist()) == ("mine", Dealer("").at(5).tolist())


@pytest.mark.parametrize(
    ("save", "cls"), [(tg.save_npz, tg.NpzReader), (tg.save_safetensors, tg.SafetensorsReader)]
)
def test_a_reader_opens_its_file_again(duplicate, save, cls, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("file", {"a": [1, 2]})
    reader = cls("file")
    monkeypatch.chdir("..")
    assert duplicate(reader).read("a").tolist() == [1, 2]


def test_functions_go_by_name(duplicate):
    for each in tg.exp, tg.Tensor.exp, nn.mse_loss, nn.init.zeros_, optim.cosine_schedule, tg.int8:
        assert duplicate(each) is each
    assert duplicate(tg.tensor([1, 2]).sum)().item() == 3


def test_results_errors_and_handles(duplicate):
    x = tg.tensor([1.0, 3.0], requires_grad=True)
    with tg.profiler() as profile:
        top = x.topk(1)
    assert duplicate(top).indices.tolist() == [1]
    assert duplicate(profile).ops() == profile.ops() != []
    assert duplicate(tg.ShapeError("text")).args == ("text",)
    duplicate(x.register_hook(lambda gradient: gradient * 2)).remove()
    x.sum().backward()
    assert x.grad.tolist() == [2, 2]


def test_a_tensor_in_the_form_of_older_pickles():
    class Old:
        def __reduce__(self):
            from tapegrad._arrays import unpickle

            return unpickle, (np.array([1.5], "float32"), "bfloat16", True)

    x = pickle.loads(pickle.dumps(Old()))
    assert (x.tolist(), x.dtype, x.requires_grad) == ([1.5], tg.bfloat16, True)


def test_an_op_with_nothing_to_do_returns_the_same_object():
    x = tg.ones((2, 3))
    assert x.contiguous() is x and x.to(x.dtype) is x
    assert x.T.contiguous() is not x and x.detach() is not x
