"""The package's public names and signatures, a line each. Run as a program, it pins the new ones.

tapegrad.gather(x, index, axis=0)       a function, a method without self, or a constructor
tapegrad.Tensor.shape                   any other attribute
tapegrad.Tensor.grad = ...              a property that can be set
tapegrad.nn.Linear < tapegrad.nn.Module a base class
"""

import ast
import builtins
import dataclasses
import enum
import inspect
import pkgutil
import re
from contextlib import ContextDecorator
from inspect import Parameter
from pathlib import Path

import tapegrad

RELEASED = Path(__file__).with_name("released.txt")
MODULES = [
    "tapegrad",
    "tapegrad.array_api",
    "tapegrad.array_api.linalg",
    "tapegrad.errors",
    "tapegrad.nn",
    "tapegrad.nn.init",
    "tapegrad.optim",
    "tapegrad.typing",
]
# How a class does its work, rather than what it offers.
HOOKS = {"__init__", "__new__", "__setattr__", "__delattr__", "__getstate__", "__setstate__"}
ANY_ARGUMENTS = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def parse(parameters):
    """The signature of a parameter list in Python's syntax. Annotations are not evaluated."""
    [definition] = ast.parse(f"def f{parameters}: pass").body
    definition.returns = None
    for node in ast.walk(definition):
        if isinstance(node, ast.arg):
            node.annotation = None
    scope = {"tapegrad": tapegrad}
    exec(ast.unparse(definition), scope)
    return inspect.signature(scope["f"])


def signature_of(function, is_method=False):
    if inspect.isclass(function) and hasattr(function.__init__, "__nb_signature__"):
        return signature_of(function.__init__, is_method=True)
    if hasattr(function, "__nb_signature__"):
        [(text, _, defaults)] = function.__nb_signature__
        text = re.sub(r"\\=?(\d+)", lambda place: repr(defaults[int(place[1])]), text)
        signature = parse(text[text.index("(") :])
    else:
        signature = inspect.signature(function)
    parameters = list(signature.parameters.values())[is_method:]
    return inspect.Signature([p.replace(annotation=Parameter.empty) for p in parameters])


def is_ours(value):
    return getattr(value, "__module__", "").startswith("tapegrad")


def is_method(owner, name):
    return inspect.isclass(owner) and not isinstance(
        inspect.getattr_static(owner, name), (staticmethod, classmethod)
    )


def class_lines(name, cls, public_classes):
    constructor = cls.__new__ if issubclass(cls, tuple) else cls.__init__
    is_made = inspect.isfunction(constructor) or hasattr(constructor, "__nb_signature__")
    yield f"{name}{signature_of(cls) if is_made and not issubclass(cls, enum.Enum) else ''}"
    bases = [base for base in cls.__mro__[1:] if base in public_classes]
    yield from (f"{name} < {public_classes[base]}" for base in bases)
    inherited = {owner for base in bases for owner in base.__mro__}
    owners = [owner for owner in cls.__mro__ if is_ours(owner) and owner not in inherited]
    members = {member for owner in owners for member in vars(owner)} - HOOKS
    for member in sorted(members):
        value = getattr(cls, member, None)
        is_function = inspect.isfunction(value) or hasattr(value, "__nb_signature__")
        is_generated = dataclasses.is_dataclass(cls) or issubclass(cls, (tuple, enum.Enum))
        is_operator = member.startswith("__") and is_function and not is_generated
        if is_function and (is_operator or not member.startswith("_")):
            yield f"{name}.{member}{signature_of(value, is_method(cls, member))}"
        elif not member.startswith("_"):
            yield f"{name}.{member}{' = ...' if getattr(value, 'fset', None) else ''}"


def current_lines():
    values = {}
    for path in MODULES:
        module = pkgutil.resolve_name(path)
        names = getattr(module, "__all__", [name for name in vars(module) if name[0] != "_"])
        values |= {f"{path}.{name}": getattr(module, name) for name in sorted(names)}
    standard = [tuple, ContextDecorator, *filter(inspect.isclass, vars(builtins).values())]
    classes = {cls: f"{cls.__module__}.{cls.__name__}" for cls in standard}
    del classes[object], classes[BaseException]
    classes |= {v: name for name, v in reversed(values.items()) if inspect.isclass(v)}
    yield "tapegrad.__version__"
    for name, value in values.items():
        if inspect.isclass(value) and classes[value] == name:
            yield from class_lines(name, value, classes)
        elif inspect.isclass(value):
            yield f"{name} < {classes[value]}"
        elif callable(value) and is_ours(value):
            yield f"{name}{signature_of(value)}"
        else:
            yield name


def is_kept(old, position, now):
    if old.kind in ANY_ARGUMENTS:
        return any(parameter.kind == old.kind for parameter in now.parameters.values())
    new = now.parameters.get(old.name)
    return (
        new is not None
        and new.kind in (old.kind, Parameter.POSITIONAL_OR_KEYWORD)
        and old.default in (Parameter.empty, new.default)
        and (old.kind == Parameter.KEYWORD_ONLY or list(now.parameters).index(old.name) == position)
    )


def accepts_every_call_of(now, released):
    """Released parameters keep their names, defaults and positions. New ones are optional."""
    added = [p for name, p in now.parameters.items() if name not in released.parameters]
    return all(
        is_kept(old, position, now) for position, old in enumerate(released.parameters.values())
    ) and all(p.default is not Parameter.empty or p.kind in ANY_ARGUMENTS for p in added)


def holds(line):
    """Whether a program written against this line still runs."""
    path, rest = re.fullmatch(r"([\w.]+)(.*)", line).groups()
    value = pkgutil.resolve_name(path)
    if rest.startswith(" < "):
        return issubclass(value, pkgutil.resolve_name(rest[3:]))
    if rest.startswith(" = "):
        return value.fset is not None
    owner, _, name = path.rpartition(".")
    return not rest or accepts_every_call_of(
        signature_of(value, is_method(pkgutil.resolve_name(owner), name)), parse(rest)
    )


def released_lines():
    return [line for line in RELEASED.read_text().splitlines() if not line.startswith("#")]


if __name__ == "__main__":
    pinned = set(released_lines())
    with RELEASED.open("a") as file:
        file.writelines(f"{line}\n" for line in current_lines() if line not in pinned)
