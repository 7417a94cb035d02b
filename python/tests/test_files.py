"""Files exchanged with NumPy and with the safetensors package."""

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from numpy.testing import assert_array_equal

import tapegrad as tg

DTYPES = [dtype.name for dtype in tg.DType if dtype is not tg.bfloat16]
WIDENED = {"uint16": "int32", "uint32": "int64", "uint64": "int64"}
SHAPES = [(), (0,), (2, 0, 3), (5,), (2, 3, 4)]


def sample(dtype, shape):
    real, imaginary = np.random.default_rng(0).uniform(0, 120, (2, *shape))
    values = {"b": real > 60, "c": real + 1j * imaginary}.get(np.dtype(dtype).kind, real)
    return np.asarray(values).astype(dtype)


def samples(dtypes):
    return {f"é/{dtype}.{shape}": sample(dtype, shape) for dtype in dtypes for shape in SHAPES}


def strided(arrays):
    return {name: tg.tensor(array.T).T for name, array in arrays.items()}


def assert_same(loaded, arrays):
    assert set(loaded) == set(arrays)
    for name, array in arrays.items():
        expected = array.astype(WIDENED.get(array.dtype.name, array.dtype.name))
        assert_array_equal(np.asarray(loaded[name]), expected, strict=True, err_msg=name)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("order", "CF")
def test_numpys_npy_loads(tmp_path, version, byte_order, order):
    path = tmp_path / "x.npy"
    for name, array in samples([*DTYPES, *WIDENED]).items():
        stored = array.astype(array.dtype.newbyteorder(byte_order), order=order)
        with path.open("wb") as file:
            np.lib.format.write_array(file, stored, version)
        assert_same({name: tg.load_npy(path)}, {name: array})


def test_numpy_loads_our_npy(tmp_path):
    arrays = samples(DTYPES)
    for name, x in strided(arrays).items():
        tg.save_npy(str(tmp_path / "x.npy"), x)
        assert_same({name: np.load(tmp_path / "x.npy", mmap_mode="r")}, {name: arrays[name]})


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_numpys_npz_loads(tmp_path, save):
    arrays = samples([*DTYPES, *WIDENED, ">f8"]) | {"large": sample("float64", (700, 500)).T}
    save(tmp_path / "x.npz", **arrays)
    assert_same(tg.load_npz(tmp_path / "x.npz"), arrays)
    save(tmp_path / "empty.npz")
    assert tg.load_npz(tmp_path / "empty.npz") == {}


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("dtypes", [DTYPES, []], ids=["all", "none"])
def test_numpy_loads_our_npz(tmp_path, compress, dtypes):
    tg.save_npz(tmp_path / "x.npz", strided(samples(dtypes)), compress=compress)
    with np.load(tmp_path / "x.npz") as loaded:
        assert_same(loaded, samples(dtypes))


def test_safetensors_both_ways(tmp_path):
    path, metadata = tmp_path / "x.safetensors", {"note": 'a "quoted"\nline ü'}
    dtypes = [dtype for dtype in DTYPES if dtype != "complex128"]
    safetensors.numpy.save_file(samples([*dtypes, *WIDENED]), path, metadata)
    assert_same(tg.load_safetensors(path), samples([*dtypes, *WIDENED]))
    assert tg.load_safetensors_with_metadata(path).metadata == metadata

    tg.save_safetensors(path, strided(samples(dtypes)), metadata)
    assert_same(safetensors.numpy.load_file(path), samples(dtypes))
    with safetensors.safe_open(path, "numpy") as file:
        assert file.metadata() == metadata


def test_safetensors_reads_our_bfloat16(tmp_path):
    path, values = tmp_path / "x.safetensors", np.array([1.5, -3], "<f4")
    tg.save_safetensors(path, {"x": tg.tensor(values, tg.bfloat16)})
    [(_, entry)] = safetensors.deserialize(path.read_bytes())
    assert (entry["dtype"], bytes(entry["data"])) == ("BF16", values.view("<u2")[1::2].tobytes())


@pytest.mark.parametrize(
    "array",
    [np.array([{}]), np.array(["text"]), np.zeros(1, "i4,f4"), np.array([2**63], "uint64")],
    ids=["pickle", "string", "structured", "too large"],
)
def test_what_has_no_dtype_here_is_a_file_error(tmp_path, array):
    np.save(tmp_path / "odd.npy", array)
    with pytest.raises(tg.FileError, match=r"odd\.npy"):
        tg.load_npy(tmp_path / "odd.npy")


def test_paths_need_not_be_utf8(tmp_path):
    path = tmp_path / "\udcff.npy"
    with pytest.raises(tg.FileError, match="load_npy"):
        tg.load_npy(path)
    tg.save_npy(path, [1])
    assert np.load(path).tolist() == [1]
