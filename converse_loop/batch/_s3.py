"""Objects on S3, named by their `s3://` URLs."""

from collections.abc import Iterator
from typing import IO, Any

from .._aws.clients import SharedClient, code_of
from ..errors import UsageError

_s3 = SharedClient("s3")


def is_url(place: str) -> bool:
    return place.startswith("s3://")


def split(url: str) -> tuple[str, str]:
    """The bucket and the key."""
    bucket, _, key = url.removeprefix("s3://").partition("/")
    return bucket, key


def head(url: str) -> dict[str, Any] | None:
    """What S3 knows of the object, or None if there is none."""
    bucket, key = split(url)
    try:
        return dict(_s3.head_object(Bucket=bucket, Key=key))
    except Exception as error:
        if code_of(error) == "404":
            return None
        raise


def require_bucket(url: str) -> None:
    """A missing bucket looks to `head` like a missing object."""
    try:
        _s3.head_bucket(Bucket=split(url)[0])
    except Exception as error:
        if code_of(error) in ("404", "NoSuchBucket"):
            raise UsageError(f"{url} cannot be written: there is no such bucket.") from error
        if code_of(error) != "403":  # Access to a prefix gives none to the bucket as a whole.
            raise


def objects(prefix: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """The URL of each object under the prefix, in order, with what S3 lists of it."""
    bucket, key = split(prefix)
    for page in _s3.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=key):
        for item in page.get("Contents", ()):
            yield f"s3://{bucket}/{item['Key']}", item


def read(url: str) -> bytes:
    bucket, key = split(url)
    return bytes(_s3.get_object(Bucket=bucket, Key=key)["Body"].read())


def download(url: str, file: IO[bytes]) -> None:
    """This leaves the file at its start."""
    bucket, key = split(url)
    file.writelines(_s3.get_object(Bucket=bucket, Key=key)["Body"].iter_chunks(1 << 20))
    file.seek(0)


def upload(file: IO[bytes], url: str, metadata: dict[str, str] | None = None) -> None:
    """Upload in one request, so that the object appears whole or not at all."""
    bucket, key = split(url)
    file.seek(0)
    _s3.current().put_object(Bucket=bucket, Key=key, Body=file, Metadata=metadata or {})
