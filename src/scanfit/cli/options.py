"""Command-line options made from the typed dictionaries that the Python functions take."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import typer

from scanfit.recipe.options import flag

Command = TypeVar("Command", bound=Callable[..., None])

_ON_BY_DEFAULT = {"prune", "report_images"}


def with_options(options: type) -> Callable[[Command], Command]:
    """Replaces the command's `**options` by one option per key. The workflow checks the values."""

    def decorate(command: Command) -> Command:
        *parameters, _ = inspect.signature(command).parameters.values()
        parameters += [_parameter(name, hint) for name, hint in options.__annotations__.items()]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {p.name: p.annotation for p in parameters}
        return command

    return decorate


def _parameter(name: str, hint: Any) -> inspect.Parameter:
    kind, text = get_args(hint)
    default: bool | None = None
    if kind is bool:
        default = name in _ON_BY_DEFAULT
        negation = f"/--no-{flag(name)[2:]}" if default else ""
        annotation: Any = Annotated[bool, typer.Option(flag(name) + negation, help=text)]
    elif list[str] in get_args(kind):
        annotation = Annotated[
            list[str] | None, typer.Option(flag(name), help=text, metavar="GLOB")
        ]
    else:
        metavar = {int: "N", float: "X"}.get(kind, "TEXT")
        metavar = "|".join(get_args(kind)) if get_origin(kind) is Literal else metavar
        annotation = Annotated[str | None, typer.Option(flag(name), help=text, metavar=metavar)]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
    )
