"""The connection to one bucket."""

import re
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import boto3
from boto3.exceptions import Boto3Error
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError
from botocore.parsers import ResponseParserError
from s3transfer.exceptions import RetriesExceededError

from reconciler.lanes import MOST_CONNECTIONS
from reconciler.store.s3.errors import as_fault, code_of, ignoring

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

THREADS = 8

_ERRORS = (BotoCoreError, ClientError, Boto3Error, ResponseParserError, RetriesExceededError)

Item = TypeVar("Item")
Result = TypeVar("Result")


class Bucket:
    """An S3 bucket, with boto3 clients that are created on first use."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._endpoint = "the configured endpoint"
        self._connecting = threading.Lock()

    def __str__(self) -> str:
        return f"bucket {self.name} at {self._endpoint}"

    @cached_property
    def client(self) -> "S3Client":
        """The client for metadata. It gives up soon, because the loop waits for it."""
        return self._connect(connect_seconds=3, read_seconds=5, attempts=2)

    @cached_property
    def transfers(self) -> "S3Client":
        """The client for file content, where giving up costs more than waiting."""
        return self._connect(connect_seconds=10, read_seconds=60, attempts=4)

    @contextmanager
    def using(self) -> Iterator[None]:
        """Turns boto3's errors inside the block into faults."""
        try:
            yield
        except _ERRORS as error:
            if isinstance(error, NoCredentialsError):
                # A client looks for credentials only once, and they may yet appear.
                for name in ("client", "transfers", "_session"):
                    vars(self).pop(name, None)
            raise as_fault(error, str(self)) from None

    def create(self) -> None:
        region = self.client.meta.region_name
        # S3 rejects its default region as a location constraint.
        where: dict[str, Any] = {"CreateBucketConfiguration": {"LocationConstraint": region}}
        # Another job may create the bucket first. If the name belongs to someone else, the next write is denied.
        with ignoring("BucketAlreadyOwnedByYou", "BucketAlreadyExists", "OperationAborted"):
            self.client.create_bucket(Bucket=self.name, **({} if region in ("us-east-1", "aws-global") else where))

    @cached_property
    def _session(self) -> boto3.Session:
        return boto3.Session()

    def _connect(self, connect_seconds: int, read_seconds: int, attempts: int) -> "S3Client":
        config = Config(
            connect_timeout=connect_seconds,
            read_timeout=read_seconds,
            retries={"mode": "standard", "total_max_attempts": attempts},
            max_pool_connections=2 * MOST_CONNECTIONS,
            # Over plain HTTP boto3 would hash each body once more for its signature, which covers our checksum anyway.
            s3={"payload_signing_enabled": False},
            # We send checksums ourselves. boto3's own go in trailers, which many endpoints refuse.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        try:
            # Clients may be shared between threads, but the session that makes them may not.
            with self._connecting:
                client = self._session.client("s3", config=config)
        except ValueError as error:
            raise as_fault(error, str(self)) from None
        self._endpoint = re.sub(r"//.*@", "//", client.meta.endpoint_url)
        return client


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(work, items))


def if_absent(request: Callable[..., Result], **arguments: Any) -> Result:
    """Writes an object only if there is none, so that a slow job cannot overwrite what a later job finished."""
    return only_if({"IfNoneMatch": "*"}, request, **arguments)


def only_if(condition: dict[str, str], request: Callable[..., Result], **arguments: Any) -> Result:
    """Makes a conditional request, and repeats it without the condition if the endpoint does not implement that."""
    try:
        return request(**arguments, **condition)
    except ClientError as error:
        if code_of(error) != "NotImplemented":
            raise
        return request(**arguments)
