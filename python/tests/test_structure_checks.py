"""The checks of scripts/lint refuse what they are there to refuse."""

import shutil

import pytest

import check_standalone
from check_layers import Tree

CLEAN = {
    "tensor/src/core/private.h": "",
    "tensor/src/core/open.h": "// Internal interface, open to all higher layers.\n",
    "tensor/src/core/insides.h": "// Internal interface, open to autograd/.\n",
    "autograd/src/node.cpp": '#include "tensor/src/core/insides.h"\nauto& self = impl(x);',
    "ops/include/tapegrad/maths.h": "",
    "ops/src/maths/unary.cpp": '#include <tapegrad/maths.h>\n#include "tensor/src/core/open.h"',
}


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.mark.parametrize(
    ("name", "text", "complaint"),
    [
        ("nn/src/a.cpp", '#include "tensor/src/core/private.h"', "private to tensor/"),
        ("nn/src/a.cpp", "#include <tensor/src/core/private.h>", "private to tensor/"),
        ("nn/src/a.cpp", '#include "tensor/src/core/insides.h"', "private to tensor/"),
        ("nn/src/a.cpp", '#include "./tensor/src/core/private.h"', "hides its layer"),
        ("nn/src/a.cpp", "impl(x).dtype = dtype;", "for tensor/ and autograd/ alone"),
        ("nn/src/a.cpp", "detach_from_base(x);", "for tensor/ and autograd/ alone"),
        ("nn/include/tapegrad/a.h", '#include "tensor/src/core/open.h"', "not a public header"),
        ("python/src/a.cpp", '#include "tensor/src/core/open.h"', "not a public header"),
        ("tensor/src/a.cpp", "#include <tapegrad/maths.h>", "points up"),
        ("tensor/src/a.h", "// Internal interface, open to io/.\n", "nothing includes it"),
        ("tests/ops/elementwise/rows.cpp", "", "named after a header"),
    ],
)
def test_the_layer_check(tmp_path, name, text, complaint):
    write(tmp_path, CLEAN)
    assert list(Tree(tmp_path).faults()) == []
    write(tmp_path, {name: text})
    [fault] = Tree(tmp_path).faults()
    assert fault.startswith(name) and complaint in fault


@pytest.mark.skipif(shutil.which("clang++") is None, reason="needs clang++")
def test_a_file_that_leans_on_its_neighbour_is_refused(tmp_path):
    files = {
        "tapegrad/tensor.h": "#pragma once\nstruct Tensor {};",
        "whole.cpp": "#include <tapegrad/tensor.h>\nstatic Tensor helper();",
        "lacks_an_include.h": "Tensor f();",
        "borrows_a_name.cpp": "#include <tapegrad/tensor.h>\nTensor x = helper();",
    }
    write(tmp_path, files)
    paths = [str(tmp_path / name) for name in files]
    faults = check_standalone.faults(paths, [f"-I{tmp_path}"])
    assert [fault.split()[0] for fault in faults] == paths[2:]
