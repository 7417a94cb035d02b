"""Every call that an op is checked on: those of its rows, and random ones where it has a draw."""

import functools
import random
import zlib

from api.signatures import signature_of
from comparison import graph_calls, in_tapegrad, indexing_calls, layer_calls, reference
from comparison.calls import DRAWS, element_wise_draw
from comparison.draw import Draw
from comparison.rows import calls_in_rows, table

CALLS_OF_EACH_KIND = 100

for name, about in table().items():
    if name not in DRAWS and name in reference.OPS and (draw := element_wise_draw(about)):
        DRAWS[name] = draw

OPS = sorted({*DRAWS, *table()})


def takes_an_index(op):
    modules = graph_calls.__name__, indexing_calls.__name__, layer_calls.__name__
    return op not in DRAWS or DRAWS[op].__module__ in modules


def like_the_draws(call):
    """The peers' spellings count on the same arguments being passed by keyword as in a draw."""
    if call.op not in DRAWS:
        return call
    drawn = DRAWS[call.op](Draw(0, bfloat16=False))
    bound = signature_of(in_tapegrad.OPS[call.op]).bind(*call.args, **call.options)
    keywords = {*bound.arguments, *drawn.options}
    bound.apply_defaults()
    arguments = list(bound.arguments.items())
    call.args = tuple(value for _, value in arguments[: len(drawn.args)])
    call.options = {name: value for name, value in arguments[len(drawn.args) :] if name in keywords}
    return call


@functools.cache
def row_calls(op):
    calls = calls_in_rows(op)
    chosen = random.Random(0).sample(calls, min(len(calls), CALLS_OF_EACH_KIND))
    return [like_the_draws(call) for call in chosen]


def calls_of(op, bfloat16):
    count = CALLS_OF_EACH_KIND if op in DRAWS else 0
    drawn = [DRAWS[op](Draw([zlib.crc32(op.encode()), n], bfloat16)) for n in range(count)]
    for call in drawn:
        call.op = op
    return drawn + [call for call in row_calls(op) if bfloat16 or not call.has("bfloat16")]
