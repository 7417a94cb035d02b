import errno
import pickle

import pytest

import tapegrad as tg


@pytest.mark.parametrize(
    ("call", "builtin", "code"),
    [
        (lambda folder: tg.load_npy(folder / "none"), FileNotFoundError, errno.ENOENT),
        (lambda folder: tg.load_npz(folder / "none"), FileNotFoundError, errno.ENOENT),
        (lambda folder: tg.load_idx(folder / "none"), FileNotFoundError, errno.ENOENT),
        (
            lambda folder: tg.nn.load_checkpoint(folder / "none", tg.nn.ReLU()),
            FileNotFoundError,
            errno.ENOENT,
        ),
        (lambda folder: tg.save_npy(folder / "no" / "x", 1), FileNotFoundError, errno.ENOENT),
        (lambda folder: tg.load_safetensors(folder), IsADirectoryError, errno.EISDIR),
        (lambda folder: tg.load_npy(f"{__file__}/x"), NotADirectoryError, errno.ENOTDIR),
    ],
)
def test_a_refusal_of_the_system_is_also_pythons_error(call, builtin, code, tmp_path):
    with pytest.raises(builtin, match=r"^(load|save)_") as raised:
        call(tmp_path)
    for error in raised.value, pickle.loads(pickle.dumps(raised.value)):
        assert isinstance(error, builtin) and isinstance(error, tg.FileError)
        assert (error.errno, str(error)) == (code, str(raised.value))
