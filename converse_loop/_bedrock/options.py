"""The options that shape a request, as `chat` and `Loop` take them."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from ..errors import UsageError, check_names
from .families import EFFORTS, Effort

REQUEST_FIELDS = (
    *("inferenceConfig", "toolConfig", "outputConfig", "guardrailConfig", "promptVariables", "requestMetadata"),
    *("additionalModelRequestFields", "additionalModelResponseFieldPaths", "performanceConfig", "serviceTier"),
    "projectIdentifier",
)


class Options(NamedTuple):
    model: str | None = None
    client: Any = None
    region: str | None = None
    family: str | None = None
    fallback: Any = ()
    system: str | Sequence[str | Mapping[str, Any]] | None = None
    max_tokens: int | None = None
    temperature: float | None = None
    stop_sequences: Sequence[str] | None = None
    tool_choice: str | Mapping[str, Any] | None = None
    thinking: bool | int | Effort | Mapping[str, Any] | None = None
    thinking_budget: int | None = None
    cache: bool | str = True
    max_retry_wait: float = 90.0
    stream_idle_timeout: float | None = 45.0
    request: Mapping[str, Any] = {}
    """Converse's own fields."""

    @classmethod
    def parse(cls, given: Mapping[str, Any], others: Collection[str] = ()) -> "Options":
        """`others` are the caller's own option names, to be suggested too."""
        if given.keys() & {"top_p", "topP"}:
            raise TypeError("top_p is not an option. Did you mean inferenceConfig={'topP': ...}?")
        check_names(given, [*_NAMES, *others, *REQUEST_FIELDS, "modelId"])
        given = {
            "model" if name == "modelId" else name: value
            for name, value in given.items()
            if value is not None or name == "stream_idle_timeout"  # Only there does None differ from the default.
        }
        request = {name: given.pop(name) for name in REQUEST_FIELDS if name in given}
        return cls(**given, request=request).checked()

    def checked(self) -> "Options":
        """These options, or a UsageError."""
        if not isinstance(self.model, str | None):
            raise UsageError(f"model is a model's id, not {type(self.model).__name__}. Pass tools as tools=[...].")
        blocks = [self.system] if isinstance(self.system, str) or callable(self.system) else self.system or ()
        if odd := [block for block in blocks if not isinstance(block, str | Mapping)]:
            raise UsageError(
                f"system is a string or a list of blocks, not {type(odd[0]).__name__}. For a system prompt that "
                "changes, call loop.replace(system=...) before each run."
            )
        idle = self.stream_idle_timeout
        if idle is not None and not (isinstance(idle, int | float) and idle > 0):
            raise UsageError(f"stream_idle_timeout is a number of seconds above 0, or None, not {idle!r}.")
        if self.cache not in (True, False, "5m", "1h"):
            raise UsageError(f"cache is True, False or '1h', not {self.cache!r}.")
        if isinstance(self.thinking, str) and self.thinking not in EFFORTS:
            raise UsageError(f"thinking is a bool, a token budget or one of {list(EFFORTS)}, not {self.thinking!r}.")
        for name, tokens in {"max_tokens": self.max_tokens, "thinking_budget": self.thinking_budget}.items():
            if tokens is not None and not (isinstance(tokens, int) and tokens > 0):
                raise UsageError(f"{name} is a whole number above 0, not {tokens!r}.")
        return self

    @property
    def is_managed_prompt(self) -> bool:
        """Whether the model is a prompt's ARN. Such a prompt brings its own settings, and needs no messages."""
        return ":prompt/" in (self.model or "")

    @property
    def choice(self) -> Mapping[str, Any]:
        """`tool_choice` in Converse's form, with `{"none": {}}` added."""
        choice = self.tool_choice or self.request.get("toolConfig", {}).get("toolChoice") or "auto"
        if isinstance(choice, str):
            return {choice: {}} if choice in ("auto", "any", "none") else {"tool": {"name": choice}}
        if len(choice) != 1 or not choice.keys() <= {"auto", "any", "none", "tool"}:
            raise UsageError(f"tool_choice is 'auto', 'any', 'none', a tool's name or Converse's dict, not {choice!r}.")
        return choice


_NAMES = [name for name in Options._fields if name != "request"]
