"""Every workload: which worker kind runs it, at what sizes, and libtorch's ways to do it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

GROUPS = {
    "indexing": "Indexing ops, forward and backward",
    "loops": "Loops that read or write a row a step",
    "tiny": "Tiny tensors",
    "dense": "Matmul and element-wise",
    "training": "Training steps",
    "models": "CNN and GPT steps",
}


@dataclass(frozen=True)
class Workload:
    group: str
    name: str
    arguments: Mapping[str, Any]
    # With none, libtorch is not run.
    idioms: tuple[str, ...] = ("plain",)
    # The name of the main workload of which this one is a variant or a larger copy.
    base: str = field(default="")

    def but(self, change: str, idioms: tuple[str, ...] | None = None, **sizes: Any) -> "Workload":
        return replace(
            self,
            name=f"{self.name}: {change}",
            arguments={**self.arguments, **sizes},
            idioms=self.idioms if idioms is None else idioms,
            base=self.name,
        )


def op(group: str, name: str, kind: str, *idioms: str, **sizes: Any) -> Workload:
    return Workload(group, name, {"kind": kind, "checked_step": 1, **sizes}, idioms or ("plain",))


def step(group: str, name: str, kind: str, *idioms: str, **sizes: Any) -> Workload:
    """The second step is compared, since it depends on the first one's update."""
    return op(group, name, kind, *idioms, **{"checked_step": 2, "optimizer": "sgd", **sizes})


PICKS = ("index_select", "gather")
ADDS = ("scatter_add", "index_add")
WIDE = {"rows": 2048, "columns": 1024}

# fmt: off
select_rows = op("indexing", "index_select rows", "index_select", *PICKS, "embedding",
                 rows=100_000, columns=64, picks=100_000, axis=0)
select_columns = op("indexing", "index_select last axis", "index_select", *PICKS,
                    rows=2048, columns=2048, picks=2048, axis=1)
gather_nd = op("indexing", "gather_nd", "gather_nd", *PICKS, "index",
               side=512, columns=16, picks=250_000)
add_rows = op("indexing", "scatter_nd_add rows", "scatter_nd_add", *ADDS,
              rows=50_000, columns=64, picks=100_000)
add_zipf = op("indexing", "scatter_nd_add Zipf rows", "scatter_nd_add", *ADDS,
              rows=50_000, columns=64, picks=100_000, spread="zipf")
add_scalars = op("indexing", "scatter_nd_add scalars", "scatter_nd_add", *ADDS,
                 rows=1_000_000, columns=1, picks=4_000_000)
take = op("indexing", "take_along_axis", "take_along_axis", **WIDE, picks=512)
put_add, put_mean, put_amax, put_mul = (
    op("indexing", f"put_along_axis {name}", "put_along_axis", **WIDE, picks=512, reduce=reduce)
    for name, reduce in [("Add", "sum"), ("Mean", "mean"), ("Amax", "amax"), ("Mul", "prod")]
)
mask_read = op("indexing", "mask read", "mask_read", "masked_select", "index", "gather", **WIDE)
pair_read = op("indexing", "read by two arrays", "pair_read", *PICKS, "index",
               **WIDE, picks=2048 * 512)
strided_write = op("indexing", "strided write", "strided_write", "copy", "slice_scatter", **WIDE)

read_400, read_4000, write_400, write_4000 = (
    op("loops", f"{verb} {rows:,} rows", f"{verb}_rows", rows=rows, columns=256)
    for verb in ("read", "write") for rows in (400, 4000)
)

chain = op("tiny", "chain of 10,000 ops", "chain", ops=10_000, elements=8)
tiny_net = step("tiny", "2-16-16-1 net", "mlp",
                inputs=2, first=16, second=16, outputs=1, batch=16, lr=0.01)

square = op("dense", "matmul 1024^3", "matmul", rows=1024, columns=1024, outputs=1024)
layer = op("dense", "matmul 128x784x256", "matmul", rows=128, columns=784, outputs=256)
tanh = op("dense", "tanh", "tanh", **WIDE)
log_softmax = op("dense", "log_softmax", "log_softmax", **WIDE, axis=1)
product = op("dense", "broadcast product", "broadcast_product", **WIDE, axis=0)

mlp = step("training", "MLP", "mlp",
           inputs=784, first=256, second=128, outputs=10, batch=128, lr=0.01)
# The loss is a mean of 16,384 terms: this rate moves a row far enough to show in the checksum.
embedding = step("training", "embedding", "embedding",
                 rows=500_000, columns=64, picks=256, batches=1024, lr=1000)
graph = step("training", "graph net", "graph", *PICKS,
             nodes=20_000, edges=100_000, width=64, classes=16, lr=0.1)
rnn = step("training", "RNN in one buffer", "rnn", steps=128, batch=32, width=64, lr=0.1)

cnn = step("models", "CNN", "cnn", "channels_first", "channels_last",
           batch=64, channels=1, side=28, window=3, padding=1, first=16, second=32, hidden=128,
           optimizer="adam", lr=0.001)
gpt = step("models", "GPT", "gpt",
           batch=16, context=64, symbols=80, width=128, heads=4, layers=2,
           optimizer="adamw", clip="yes", lr=0.001)

MAIN = [
    select_rows, select_columns, gather_nd, add_rows, add_zipf, add_scalars, take,
    put_add, put_mean, put_amax, put_mul, mask_read, pair_read, strided_write,
    read_400, read_4000, write_400, write_4000,
    chain, tiny_net,
    square, layer, tanh, log_softmax, product,
    mlp, embedding, graph, rnn,
    cnn, gpt,
]

VARIANTS = [
    select_rows.but("rows of 37", rows=99_991, columns=37),
    select_rows.but("rows of 3", rows=500_000, columns=3, picks=500_000),
    select_rows.but("Int32", index="int32"),
    select_rows.but("Float64", dtype="float64", columns=32),
    select_rows.but("transposed", layout="transposed", rows=25_000, picks=25_000),
    add_rows.but("rows of 3", rows=250_000, columns=3, picks=500_000),
    add_rows.but("Float64, Int32", dtype="float64", index="int32", columns=32),
    take.but("Int32", index="int32"),
    put_add.but("transposed", layout="transposed"),
    put_amax.but("Float64", dtype="float64", rows=1024),
    read_4000.but("libtorch unbinds", ("unbind",)),
    write_4000.but("libtorch stacks", ("stack",)),
    tiny_net.but("Float64", dtype="float64"),
    square.but("509x1021x251", rows=509, columns=1021, outputs=251),
    square.but("4096x64x10", rows=4096, columns=64, outputs=10),
    square.but("1x1024x1024", rows=1),
    layer.but("Float64", dtype="float64"),
    tanh.but("Float64", dtype="float64", rows=1024),
    tanh.but("transposed", layout="transposed"),
    log_softmax.but("rows of 10", rows=100_000, columns=10),
    log_softmax.but("first axis", axis=0),
    product.but("rows of 3", rows=500_000, columns=3),
    product.but("by a column", axis=1),
    mlp.but("Adam", optimizer="adam", lr=0.001),
    rnn.but("libtorch stacks", ("stack",)),
    cnn.but("5x5 on 3x32x32", channels=3, side=32, window=5, padding=0, batch=32),
    gpt.but("context 256", context=256, batch=4),
]

LARGE = [
    select_rows.but("10x", ("gather",), rows=1_000_000, picks=1_000_000),
    add_rows.but("10x", ("scatter_add",), rows=500_000, picks=1_000_000),
    # libtorch's loops are quadratic: at this size a step would take minutes.
    read_4000.but("10x", (), rows=40_000),
    write_4000.but("10x", (), rows=40_000),
    chain.but("10x", ops=100_000),
    square.but("10x", rows=10_240),
    tanh.but("10x", rows=20_480),
    mlp.but("10x", batch=1280),
    graph.but("10x", ("gather",), nodes=200_000, edges=1_000_000),
    cnn.but("10x", batch=10 * cnn.arguments["batch"]),
    gpt.but("10x", batch=10 * gpt.arguments["batch"]),
]
# fmt: on

SUITES = {"main": MAIN, "variants": VARIANTS, "large": LARGE}


def least_bytes(workload: Workload) -> int:
    """What an indexing workload must read and write, forward and backward, with no cache at all."""
    sizes = workload.arguments
    kind, picks = sizes["kind"], sizes.get("picks", 0)
    rows = sizes["side"] ** 2 if kind == "gather_nd" else sizes["rows"]
    x = rows * sizes["columns"]
    number = 8 if sizes.get("dtype") == "float64" else 4
    index = 4 if sizes.get("index") == "int32" else 8
    sliced = picks * (rows if sizes.get("axis") == 1 else sizes["columns"])
    # How many numbers are picked or put, and the bytes of the index or mask.
    picked, addresses = {
        "index_select": (sliced, picks * index),
        "gather_nd": (sliced, 2 * picks * index),
        "scatter_nd_add": (sliced, picks * index),
        "take_along_axis": (rows * picks, rows * picks * index),
        "put_along_axis": (rows * picks, rows * picks * index),
        "mask_read": (x // 2, x),
        "pair_read": (picks, 2 * picks * index),
        "strided_write": (x // 2, 0),
    }[kind]
    # A write copies x and its gradient, reads the values and writes their gradient. A read takes
    # the picks, writes them, reads their gradient and writes x's.
    writes = kind in ("scatter_nd_add", "put_along_axis", "strided_write")
    return int(number * (4 * x + 2 * picked if writes else x + 3 * picked) + 2 * addresses)


def flops(workload: Workload) -> int:
    """Of a matmul workload: one product forward and two backward."""
    sizes = workload.arguments
    return int(3 * 2 * sizes["rows"] * sizes["columns"] * sizes["outputs"])
