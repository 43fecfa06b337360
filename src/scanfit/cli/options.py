"""Command-line options made from the typed dictionaries that the Python functions take."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, Literal, get_args, get_origin

import typer

from scanfit.recipe.options import DEFAULTS, flag

Command = Callable[..., None]


def with_options(options: type) -> Callable[[Command], Command]:
    """Replaces the command's `**options` by one option per key. The workflow checks the values."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def call(**values: Any) -> None:
            command(**{name: value for name, value in values.items() if value is not None})

        *parameters, _ = inspect.signature(command).parameters.values()
        parameters += [_parameter(name, hint) for name, hint in options.__annotations__.items()]
        call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        call.__annotations__ = {p.name: p.annotation for p in parameters}
        return call

    return decorate


def _parameter(name: str, hint: Any) -> inspect.Parameter:
    kind, text, *_ = get_args(hint)
    taken: Any = str | None
    flags, default, metavar = flag(name), None, {int: "N", float: "X"}.get(kind, "TEXT")
    if kind is bool:
        taken, default = bool, DEFAULTS[name]
        flags += f"/{flag(f'no_{name}')}" if default else ""
    elif any(get_origin(part) is list for part in get_args(kind)):
        taken, metavar = list[str] | None, "GLOB" if list[str] in get_args(kind) else "FOLDER"
    elif get_origin(kind) is Literal:
        metavar = "|".join(get_args(kind))
    shown = typer.Option(flags, help=text.format(DEFAULTS.get(name)), metavar=metavar)
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[taken, shown]
    )
