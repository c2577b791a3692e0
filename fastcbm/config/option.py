"""Declares an option once, for the CLI, `Classifier` and the manual to take it from there."""

import inspect
import math
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import Field, dataclass, field, fields
from types import NoneType, UnionType
from typing import Any, ClassVar, Literal, Union, get_args, get_origin

from fastcbm.errors import InputError

_NOUNS = {int: "a whole number", float: "a number", str: "a string", bool: "True or False"}


@dataclass(frozen=True)
class Option:
    """What is known of a setting besides its name, type and default.

    Parameters
    ----------
    help : str
        Whole sentences, which name other settings in backticks.
    least, most : float
        The bounds of a number, both included.
    shown : str, optional
        The default in words, where its value does not say what happens.
    flag : str or bool, default=True
        The flag's name without its dashes, if it is not the field's. False leaves it to Python.
    metavar : str, optional
        What stands for the value in a command's help.
    repeats : bool, default=True
        Whether the flag of a field that takes a tuple may be given several times.
    common : bool, default=False
        Whether a command's help shows it among the first few.
    panel : str, optional
        The heading that it otherwise stands under, if that is not its class's.
    needs : tuple of str, default=()
        It has an effect only with one of these, such as "network" or a format's name. A command
        that has none of them refuses the option.
    """

    help: str
    least: float = -math.inf
    most: float = math.inf
    shown: str | None = None
    flag: str | bool = True
    metavar: str | None = None
    repeats: bool = True
    common: bool = False
    panel: str | None = None
    needs: tuple[str, ...] = ()

    @property
    def bounds(self) -> str:
        """The bounds in words, or nothing if there are none."""
        if self.most < math.inf:
            return f"between {self.least} and {self.most}"
        return f"at least {self.least}" if self.least > -math.inf else ""


def option[Value](default: Value, help: str, **details: Any) -> Value:
    """Declare a field of a `Settings` class. `help` and `details` are those of `Option`."""
    return field(default=default, metadata={"option": Option(help, **details)})


def option_of(setting: Field[Any]) -> Option:
    """Return what `option` was told about a field."""
    return setting.metadata["option"]


@dataclass(frozen=True)
class Kind:
    """The values that a field's annotation allows."""

    types: tuple[type, ...]
    """The types of a value or, in a tuple, of its items."""
    choices: tuple[str, ...]
    single: bool
    several: bool
    optional: bool

    def __str__(self) -> str:
        name = " or ".join(dict.fromkeys(kind.__name__ for kind in self.types))
        name = name or "{" + ", ".join(map(repr, self.choices)) + "}"
        return " or ".join([name] * self.single + [f"tuple of {name}"] * self.several)


def kind_of(annotation: Any) -> Kind:
    """Take apart an annotation such as `str | tuple[str, ...] | None`."""
    parts = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
    items = [get_args(part)[0] for part in parts if get_origin(part) is tuple]
    singles = [part for part in parts if get_origin(part) is not tuple and part is not NoneType]
    return Kind(
        tuple(part for part in singles + items if get_origin(part) is not Literal),
        tuple(choice for part in singles + items for choice in get_args(part)),
        bool(singles),
        bool(items),
        NoneType in parts,
    )


def _checked(setting: Field[Any], value: Any) -> Any:
    """Return the value as its annotation has it, for it may come as a path, a list or numpy's."""
    kind = kind_of(setting.type)
    value = value.tolist() if hasattr(value, "tolist") else value
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if value is None and (kind.optional or kind.several):
        return setting.default
    if kind.several and not (kind.single and isinstance(value, kind.types)):
        if type(value) is type(setting.default) and not kind.choices:
            return value
        is_list = isinstance(value, Iterable) and not isinstance(value, str)
        items = sorted(value) if isinstance(value, set | frozenset) else value
        items = tuple(items) if is_list else (value,)
        for item in items if kind.choices else ():
            _check(setting, item)
        return items
    _check(setting, value)
    return value


def _check(setting: Field[Any], value: Any) -> None:
    kind, details = kind_of(setting.type), option_of(setting)
    if kind.choices:
        fits, wanted = value in kind.choices, f"one of {', '.join(kind.choices)}"
    elif kind.types in ((int,), (float,)) and isinstance(value, int | kind.types[0]):
        fits, wanted = details.least <= value <= details.most, details.bounds or "a number"
    else:
        fits = isinstance(value, kind.types) or (bool in kind.types and value in (0, 1))
        wanted = " or ".join(_NOUNS.get(part, part.__name__) for part in kind.types)
    if not fits:
        raise InputError(f"`{setting.name}` must be {wanted}, not {value!r}.")


class Settings:
    """The base of a frozen dataclass whose fields are each declared with `option`.

    It checks every value against its type and bounds, and lists the fields in the docstring.
    """

    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]
    panel: ClassVar[str] = ""
    """The heading of these options in a command's help."""

    def __init_subclass__(cls) -> None:
        annotations = inspect.get_annotations(cls).items()
        declared = [(name, annotation, vars(cls)[name]) for name, annotation in annotations]
        cls.__doc__ = documented(cls.__doc__, declared)

    def __post_init__(self) -> None:
        for setting in fields(self):
            if (value := getattr(self, setting.name)) is not setting.default:
                object.__setattr__(self, setting.name, _checked(setting, value))


def documented(docstring: str | None, declared: Iterable[tuple[str, Any, Field[Any]]]) -> str:
    """Put the entries of some fields in place of `{options}` in a docstring, or else at its end."""

    def lines() -> Iterator[str]:
        for name, annotation, setting in declared:
            details = option_of(setting)
            yield f"{name} : {kind_of(annotation)}, default={setting.default!r}"
            sentences = [details.help]
            sentences += [f"It is {details.bounds}."] * bool(details.bounds)
            sentences += [f"The default is {details.shown}."] * bool(details.shown)
            yield "    " + " ".join(sentences).replace(". ", ".\n    ")

    text = inspect.cleandoc(docstring or "")
    text += "" if "{options}" in text else "\n\nParameters\n----------\n{options}"
    return text.replace("{options}", "\n".join(lines()))


def takes[Value](*groups: type[Settings]) -> Callable[[Value], Value]:
    """Make a decorator that lists the options of `groups` in a docstring."""

    def decorate(target: Value) -> Value:
        declared = [(item.name, item.type, item) for group in groups for item in fields(group)]
        target.__doc__ = documented(target.__doc__, declared)
        return target

    return decorate
