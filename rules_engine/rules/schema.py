"""What a rule may say. Durations are float seconds once validated."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from rules_engine.errors import did_you_mean
from rules_engine.times import parse_duration, parse_rate, parse_time

MAX_RETRIES = 100
MAX_DURATION = 365 * 86400.0
MAX_PATTERN = 4096  # characters in a phrase, regex or JSONPath

TEXT_FIELDS = (
    "text",
    "error",
    "exception",
    "traceback",
    "event",
    "job_id",
    "execution",
    "queue",
    "type",
    "worker",
    "run",
    "adapter",
)
NUMBER_FIELDS = ("exit_code", "attempt", "priority", "time", "duration", "retry_after")
BOUNDS = ("gt", "gte", "lt", "lte")
TESTS = ("equals", "in", "contains", "matches", *BOUNDS, "exists")
_FORMS = ("all", "any", "not", "field", "query")


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"should be a number, not {str(value).lower()}")
    return value


def _seconds(value: Any) -> Any:
    seconds = parse_duration(value) if isinstance(value, str) else value
    if type(seconds) not in (int, float):
        raise ValueError("should be a duration, such as '30s' or '5m'")
    if not 0 <= seconds <= MAX_DURATION:
        raise ValueError("should be a duration between 0s and 365d")
    return seconds


def _limit(value: Any) -> Any:
    if (seconds := _seconds(value)) == 0:
        raise ValueError("should be longer than 0s; leave the key out for no limit")
    return seconds


def _word(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _listed(value: Any) -> Any:
    if not isinstance(value, str | list | tuple):
        raise ValueError("should be text in quotes, or a list of such")
    return [value] if isinstance(value, str) else value


def _example(value: Any) -> Any:
    return {"error": value} if isinstance(value, str) else value


_STRING_OR_NUMBER = WithJsonSchema({"type": ["string", "number"]})
Duration = Annotated[float, BeforeValidator(_seconds), _STRING_OR_NUMBER]
TimeLimit = Annotated[float, BeforeValidator(_limit), _STRING_OR_NUMBER]
Rate = Annotated[float, BeforeValidator(lambda value: parse_rate(str(value))), _STRING_OR_NUMBER]
Pattern = Annotated[str, Field(min_length=1, max_length=MAX_PATTERN)]
Example = Annotated[dict[str, Any], BeforeValidator(_example, json_schema_input_type=dict[str, Any] | str)]
FailureKind = Annotated[Literal["job-failed", "job-offline"], BeforeValidator(_word)]


class Model(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Backoff(Model):
    """Retry n waits initial * factor^(n-1), at most max, less a share of up to jitter."""

    initial: Duration = Field(default=5.0, description="The first delay. '0s' retries at once.")
    factor: Annotated[float, Field(ge=1, le=100), BeforeValidator(_number)] = 2.0
    max: Duration = Field(
        default=600.0, description="The longest delay: by default 10m, or `initial` if that is longer."
    )
    jitter: Annotated[float, Field(ge=0, le=1), BeforeValidator(_number)] = 0.5

    @model_validator(mode="before")
    @classmethod
    def _default_max_never_cuts_initial(cls, given: Any) -> Any:
        with suppress(ValueError):
            if isinstance(given, dict) and "max" not in given and _seconds(given.get("initial", 0)) > 600:
                return given | {"max": given["initial"]}
        return given


class Then(Model):
    """What follows when the rule wins."""

    action: Annotated[Literal["retry", "give_up"], BeforeValidator(_word)]
    max_retries: Annotated[int, Field(ge=0, le=MAX_RETRIES), BeforeValidator(_number)] = Field(
        default=5, description="Counts the job's retries under all rules."
    )
    priority_bump: Annotated[int, Field(ge=-255, le=255), BeforeValidator(_number)] = 1
    backoff: Backoff = Field(default_factory=Backoff)
    queue: str | None = Field(default=None, min_length=1, description="Send the retry to this queue.")
    max_total_time: TimeLimit | None = Field(default=None, description="No retry once the job is this old.")
    own_allowance: bool = Field(default=False, description="Count these retries against this rule only, not the job.")
    rate_limit: Rate | None = Field(
        default=None, description="Send this rule's retries no faster than this, as in '10/s'."
    )
    breaker: bool = Field(default=True, description="Whether the breaker may hold this rule's retries.")
    after_deadline: Annotated[Literal["retry", "give_up"], BeforeValidator(_word)] = Field(
        default="retry", description="What to do once the deadline of the job's batch window has passed."
    )
    time_limit: TimeLimit | None = Field(
        default=None, description="The retry's hard time limit, where the queue has one."
    )
    soft_time_limit: TimeLimit | None = Field(default=None, description="The retry's soft time limit, likewise.")

    @field_validator("queue")
    @classmethod
    def _fits_a_broker(cls, queue: str | None) -> str | None:
        if queue is not None and not (queue.isprintable() and queue == queue.strip() and len(queue.encode()) <= 255):
            raise ValueError("a queue name is at most 255 bytes of printable text, with no space at either end")
        return queue


class Condition(Model):
    """Exactly one of: all, any, not, query, or a field with its tests."""

    model_config = ConfigDict(json_schema_extra={"oneOf": [{"required": [form]} for form in _FORMS]})

    all: tuple["Condition", ...] | None = None
    any: tuple["Condition", ...] | None = None
    not_: "Condition | None" = Field(default=None, alias="not")
    query: dict[str, Any] | None = Field(default=None, description="Elasticsearch query DSL.")
    field: Pattern | None = Field(
        default=None, description="An event field, or a JSONPath such as $.payload.tier.", examples=[*TEXT_FIELDS[:4]]
    )
    equals: Any = None
    in_: tuple[Any, ...] | None = Field(default=None, alias="in")
    contains: Annotated[
        tuple[Pattern, ...] | None,
        BeforeValidator(_listed, json_schema_input_type=Pattern | list[Pattern]),
    ] = Field(
        default=None, description="A phrase, or a list of which one is enough. Ignores case; never splits a number."
    )
    matches: Pattern | None = Field(default=None, description="An RE2 regular expression, found anywhere in the value.")
    gt: Annotated[int | float | None, _STRING_OR_NUMBER] = None
    gte: Annotated[int | float | None, _STRING_OR_NUMBER] = None
    lt: Annotated[int | float | None, _STRING_OR_NUMBER] = None
    lte: Annotated[int | float | None, _STRING_OR_NUMBER] = None
    exists: bool | None = None

    @field_validator("*", mode="before")
    @classmethod
    def _says_something(cls, value: Any, info: ValidationInfo) -> Any:
        if value is None or (info.field_name == "in_" and isinstance(value, list) and None in value):
            raise ValueError('null counts as absent, so it cannot be tested for; use "exists": false')
        if value == [] and info.field_name in ("all", "any", "in_", "contains"):
            raise ValueError("is an empty list; add an item, or remove the condition")
        return value

    @field_validator(*BOUNDS, mode="before")
    @classmethod
    def _bound(cls, value: Any, info: ValidationInfo) -> Any:
        field = info.data.get("field")
        if isinstance(value, str) and field in ("time", "duration", "retry_after"):
            return parse_time(value) if field == "time" else parse_duration(value)
        if type(value) not in (int, float):
            raise ValueError("should be a number, without quotes")
        return value

    @field_validator("field")
    @classmethod
    def _known_field(cls, field: str) -> str:
        known = TEXT_FIELDS + NUMBER_FIELDS
        if field in known or field.startswith("$"):
            return field
        hint = "" if "." in field or field == "payload" else did_you_mean(field, known)
        hint = hint or f"; write a JSONPath such as {'$.' + field[:100]!r}, or one of {', '.join(known)}"
        raise ValueError(f"unknown field {field[:100]!r}{hint}")

    @field_validator("field", "matches", "query")
    @classmethod
    def _compiles(cls, value: Any, info: ValidationInfo) -> Any:
        """The loader passes the matcher's compilers as context, so their complaints are listed with the rest."""
        if info.context:
            info.context[info.field_name](value)
        return value

    @model_validator(mode="after")
    def _has_one_form(self) -> Self:
        forms = [form for form in _FORMS if self.given(form) is not None]
        tests = self.tests()
        if len(forms) > 1:
            raise ValueError(f'has both "{forms[0]}" and "{forms[1]}"; make them two conditions inside an "all"')
        if tests and self.field is None:
            raise ValueError(f'"{next(iter(tests))}" needs a "field" beside it, such as "text"')
        if not forms:
            raise ValueError(f'is empty; give one of {", ".join(_FORMS)}, or leave out "when" to match every failure')
        if self.field is not None and not tests:
            raise ValueError(f"names a field but no test; add one of {', '.join(TESTS)}")
        return self

    def given(self, key: str) -> Any:
        """The value of a key as the file spells it."""
        return getattr(self, f"{key}_" if key in ("in", "not") else key)

    def tests(self) -> dict[str, Any]:
        return {test: operand for test in TESTS if (operand := self.given(test)) is not None}

    def parts(self) -> tuple["Condition", ...]:
        return self.all or self.any or ((self.not_,) if self.not_ else ())

    def leaves(self) -> Iterator["Condition"]:
        """Every field test and query at or below this condition."""
        if not self.parts():
            yield self
        for part in self.parts():
            yield from part.leaves()


class Examples(Model):
    """Events (whole, partial, or just their error text) that `check` runs against the rule."""

    match: tuple[Example, ...] = ()
    no_match: tuple[Example, ...] = ()


class Rule(Model):
    """The first enabled rule that matches a failure, and is not a shadow, decides it."""

    name: str = Field(min_length=1, max_length=200)
    description: str = ""
    enabled: bool = True
    shadow: bool = Field(default=False, description="Record the rule's matches, but never act on them.")
    on: Annotated[
        tuple[FailureKind, ...], BeforeValidator(_listed, json_schema_input_type=FailureKind | list[FailureKind])
    ] = ("job-failed",)
    when: Condition | None = Field(default=None, description="Without it, the rule matches every event in `on`.")
    then: Then
    examples: Examples = Field(default_factory=Examples)

    @field_validator("name")
    @classmethod
    def _is_readable(cls, name: str) -> str:
        if not name.isprintable() or name.isspace():
            raise ValueError("should be printable text on one line")
        if name.startswith("("):
            raise ValueError("may not start with '(', which marks the engine's own rules")
        return name

    @field_validator("on")
    @classmethod
    def _names_an_event(cls, kinds: tuple[str, ...]) -> tuple[str, ...]:
        if not kinds:
            raise ValueError('is an empty list; name an event, or set "enabled": false')
        return tuple(dict.fromkeys(kinds))


class RuleFile(Model):
    """Rules for rules-engine, tried in order."""

    schema_: str | None = Field(default=None, alias="$schema")
    description: str = ""
    rules: tuple[Rule, ...]
