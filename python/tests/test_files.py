"""Files exchanged with NumPy and with the safetensors package."""

import subprocess
import sys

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


def write_npy(path, descr):
    header = f"{{'descr': {descr}, 'fortran_order': False, 'shape': (2,)}}".encode()
    data = bytes([0, 1, 2, 0, 0, 3, 0, 0]) * 9
    path.write_bytes(b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header + data)


@pytest.mark.filterwarnings("ignore:Data type alias")
def test_every_spelling_of_a_dtype_loads_as_in_numpy(tmp_path):
    path = tmp_path / "x.npy"
    names = [*np.sctypeDict, *np.typecodes["All"], "f04", "i 2", "u+1", "()d", "1f4", "(1,)>i2"]
    spellings = [repr(order + name) for name in names for order in ["", *"<>=|"]]
    loaded = 0
    for descr in [*spellings, "u'<f4'", "('>i2', ())", "('d', 1)", "('f', (1,))"]:
        write_npy(path, descr)
        try:
            expected = np.load(path)
        except ValueError:
            continue
        if expected.dtype.name in [*DTYPES, *WIDENED]:
            assert_same({descr: tg.load_npy(path)}, {descr: expected})
            loaded += 1
        else:
            with pytest.raises(tg.FileError):
                tg.load_npy(path)
    assert loaded > 150


def test_the_rest_of_an_npz_is_read_by_name(tmp_path):
    path, numbers = tmp_path / "x.npz", np.asfortranarray(sample("float32", (2, 3)))
    odd = {"text": ["a", "b"], "objects": [{}, None], "records": np.zeros(2, [("a]'", "i4", 3)])}
    np.savez_compressed(path, numbers=numbers, **odd)
    with pytest.raises(tg.FileError, match="NpzReader"):
        tg.load_npz(path)
    reader = tg.NpzReader(path)
    assert reader.names() == sorted([*odd, "numbers"])
    assert [(reader.shape(name), reader.can_read(name)) for name in odd] == [((2,), False)] * 3
    assert (reader.shape("numbers"), reader.dtype("numbers")) == ((2, 3), tg.float32)
    assert_array_equal(reader.read("numbers"), numbers)


def test_safetensors_is_read_by_name(tmp_path):
    arrays = samples(["float32", "uint16", "bool"])
    safetensors.numpy.save_file(arrays, tmp_path / "x", {"a": "b"})
    reader = tg.SafetensorsReader(tmp_path / "x")
    assert_same({name: reader.read(name) for name in reversed(reader.names())}, arrays)
    assert reader.metadata() == {"a": "b"}


def test_saving_to_redirected_standard_output(tmp_path):
    program = "import tapegrad as tg; tg.save_npy('/dev/stdout', [1, 2])"
    with (tmp_path / "x.npy").open("w+b") as file:
        subprocess.run([sys.executable, "-c", program], stdout=file, check=True)
        file.seek(0)
        assert np.load(file).tolist() == [1, 2]


@pytest.mark.skipif(sys.platform == "darwin", reason="APFS refuses such names")
def test_paths_need_not_be_utf8(tmp_path):
    path = tmp_path / "\udcff.npy"
    with pytest.raises(tg.FileError, match="load_npy"):
        tg.load_npy(path)
    tg.save_npy(path, [1])
    assert np.load(path).tolist() == [1]
