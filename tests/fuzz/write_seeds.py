"""Writes the fuzzers' first inputs into FOLDER/TARGET/, using the standard library alone."""

import gzip
import io
import json
import math
import random
import struct
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path

SHAPES: list[tuple[int, ...]] = [(), (3,), (2, 0), (2, 1, 3)]


def elements(shape: tuple[int, ...], size: int) -> bytes:
    return bytes(position % 101 for position in range(math.prod(shape) * size))


def npy(descr: str, shape: tuple[int, ...], version: int) -> bytes:
    header = repr({"descr": descr, "fortran_order": version == 2, "shape": shape}).encode()
    length = struct.pack("<H" if version == 1 else "<I", len(header))
    return b"\x93NUMPY" + bytes([version, 0]) + length + header + elements(shape, int(descr[2:]))


def npy_seeds() -> Iterator[bytes]:
    for number, descr in enumerate(["|b1", "<u2", ">u4", "<u8", ">i2", "<f2", "=f8", ">c16"]):
        for shape in SHAPES:
            yield npy(descr, shape, 1 + number % 3)


def npz_seeds() -> Iterator[bytes]:
    for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        for zip64 in (False, True):
            buffer = io.BytesIO()
            with zipfile.ZipFile(buffer, "w", method) as archive:
                for name, shape in zip(["a.npy", "é/b.npy"], SHAPES, strict=False):
                    with archive.open(name, "w", force_zip64=zip64) as member:
                        member.write(npy("<i2", shape, 1))
            yield buffer.getvalue()


def safetensors_seeds() -> Iterator[bytes]:
    for dtype, size in [("BOOL", 1), ("U16", 2), ("BF16", 2), ("F32", 4), ("U64", 8), ("C64", 8)]:
        header: dict[str, object] = {"__metadata__": {"é": "\n"} if size == 2 else None}
        data = b""
        for number, shape in enumerate(SHAPES[: size // 2 + 1]):
            begin = len(data)
            data += elements(shape, size)
            offsets = [begin, len(data)]
            header[f"t{number}"] = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
        text = json.dumps(header, separators=(",", ":")).encode()
        yield struct.pack("<Q", len(text)) + text + data


def index_seeds() -> Iterator[bytes]:
    for metadata in ({}, {"total_size": 12, "é": ["\n"]}):
        files = {"a": "input-1", "b": "./input-1", "c": "input-2"}
        yield json.dumps({"metadata": metadata, "weight_map": files}).encode()


def idx_seeds() -> Iterator[bytes]:
    for code, size in [(0x08, 1), (0x09, 1), (0x0B, 2), (0x0C, 4), (0x0D, 4), (0x0E, 8)]:
        for shape in SHAPES:
            plain = struct.pack(f">2xBB{len(shape)}I", code, len(shape), *shape)
            plain += elements(shape, size)
            yield plain
            yield gzip.compress(plain, mtime=0)


def subscripts_seeds() -> Iterator[bytes]:
    generator = random.Random(0)
    for _ in range(100):
        yield generator.randbytes(200)


def einsum_seeds() -> Iterator[bytes]:
    texts = ["ij,jk", "iij->j", "...a, b... -> ...ba", "aB,Bc,cd,de,ea->", ",i,->i", "bi,ij,bj->b"]
    for text in texts:
        for choices in (bytes(8), bytes([1, 0, 3, 1, 205, 0, 1, 1])):
            yield choices + text.encode()


def main() -> None:
    for seeds in (
        npy_seeds,
        npz_seeds,
        safetensors_seeds,
        index_seeds,
        idx_seeds,
        subscripts_seeds,
        einsum_seeds,
    ):
        folder = Path(sys.argv[1]) / seeds.__name__.removesuffix("_seeds")
        folder.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(seeds()):
            (folder / f"seed-{number}").write_bytes(seed)


if __name__ == "__main__":
    main()
