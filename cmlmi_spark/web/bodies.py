"""What a request that writes sends. It is JSON, which no other site's form can send."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, TypeVar

from flask import abort, request
from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError

from cmlmi_spark.errors import InputError
from cmlmi_spark.words.spelling import typed_word

MOST_ITEMS = 1000

Word = Annotated[str, AfterValidator(typed_word)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


B = TypeVar("B", bound=Body)


def body(kind: type[B]) -> B:
    if not request.is_json:
        abort(415, "Send JSON, with the header Content-Type: application/json.")
    with as_input_error():
        return kind.model_validate_json(request.get_data())


@contextmanager
def as_input_error() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "The request"
        raise InputError(f"{place} is wrong: {first['msg']}.") from error
