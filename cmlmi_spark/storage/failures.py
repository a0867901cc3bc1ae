"""An object store's failures, kept apart from a file that is missing or bad."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from cmlmi_spark.errors import CmlmiError, InputError

# As pyarrow and boto3 spell them.
REFUSED = re.compile(
    r"ACCESS_DENIED|AccessDenied|INVALID_ACCESS_KEY_ID|InvalidAccessKeyId|SIGNATURE_DOES_NOT_MATCH"
    r"|SignatureDoesNotMatch|ExpiredToken|Unable to locate credentials"
)
NO_BUCKET = re.compile(r"NO_SUCH_BUCKET|NoSuchBucket|Invalid bucket name")


class StorageError(CmlmiError):
    """The store failed, even after retries. Not an OSError, so that no file takes the blame."""


def store_failure(place: str, error: Exception) -> CmlmiError:
    cause = " ".join(str(error).split())
    if refusal := REFUSED.search(cause):
        return InputError(
            f"No access to {place} ({refusal[0]}): "
            "check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and the bucket's permissions."
        )
    if NO_BUCKET.search(cause):
        return InputError(f"The bucket of {place} does not exist: check its name, or create it.")
    return StorageError(
        f"The store kept failing at {place} ({cause}): "
        "check the endpoint and the network, then run the same command again."
    )


@contextmanager
def blaming_the_store(place: str) -> Iterator[None]:
    """FileNotFoundError passes, because pyarrow raises it only when the store has said so."""
    try:
        yield
    except FileNotFoundError:
        raise
    except OSError as error:
        raise store_failure(place, error) from error
