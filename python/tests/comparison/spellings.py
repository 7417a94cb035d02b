"""How a peer spells each op."""

import tapegrad as tg
from comparison.rows import table


def spellings(peer, scope, namespaces, own, unlike=""):
    """A row's `in_peer`, else the entry in `own`, else the namespaces' function of the same name.

    `unlike` lists the names that mean something else in this peer. A row's source sees `scope`.
    """
    names = {*dir(tg), *dir(tg.nn), *table()} - set(unlike.split())
    same = {
        name: getattr(namespace, name)
        for namespace in reversed(namespaces)
        for name in names
        if hasattr(namespace, name)
    }
    sources = {op: about.get("peers", {}).get(peer) for op, about in table().items()}
    stated = {op: eval(source, scope) for op, source in sources.items() if source}
    return {op: function for op, function in (same | own | stated).items() if function is not None}
