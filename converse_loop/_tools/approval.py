"""Whether a call needs approval. A predicate that is unclear or fails never lets a call through."""

from collections.abc import Callable, Collection
from typing import Any, NoReturn

from .._messages import log
from .functions import parameters_of


class _Arguments(dict[str, Any]):
    """All the arguments. It refuses to pass for one of them, as it would in a misspelt `lambda env: env == "prod"`."""

    def __eq__(self, other: object) -> bool:
        return super().__eq__(other) if isinstance(other, dict) else self.__bool__()

    def __bool__(self) -> NoReturn:
        raise TypeError("The predicate's parameter is not one of the tool's, so it was given a dict of them all.")


def approval_rule(
    tool: str, predicate: bool | Callable[..., object], names: Collection[str]
) -> Callable[[dict[str, Any]], bool]:
    """A test of a call's validated arguments. Raises ValueError for a predicate that could not be called."""
    if not callable(predicate):
        return lambda _: bool(predicate)
    parameters = parameters_of(predicate).values()
    named = {p.name: p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
    takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters)
    required = [name for name, p in named.items() if p.default is p.empty]
    if (foreign := [name for name in required if name not in names]) and len(required) > 1:
        raise ValueError(f"its approval predicate takes {foreign[0]!r}, which is not one of its parameters")

    def needs_approval(arguments: dict[str, Any]) -> bool:
        try:
            if foreign:
                return bool(predicate(_Arguments(arguments)))
            return bool(predicate(**{name: value for name, value in arguments.items() if takes_all or name in named}))
        except Exception as error:
            log.warning("The approval predicate of %s raised %s, so approval is needed", tool, type(error).__name__)
            return True

    return needs_approval
