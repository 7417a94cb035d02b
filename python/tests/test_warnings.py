import warnings

import pytest

import tapegrad as tg


def test_a_warning_of_the_engine_names_the_calling_line_once():
    x, labels = tg.ones((300, 300)), tg.zeros((300, 1), tg.int64)
    with warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("default")
        for _ in range(3):
            assert tg.gather(x, labels, 1).shape == (300, 300)
    [warning] = raised
    assert warning.filename == __file__
    assert "take_along_axis" in str(warning.message)


@pytest.mark.filterwarnings("error")
def test_a_warning_can_be_made_an_error(no_leaks):
    with pytest.raises(UserWarning, match="gather: "):
        tg.gather(tg.ones((2, 2), requires_grad=True), [[0], [1]], 1)
