"""Translates boto3's errors into faults. Their text is never repeated, since it can quote a request's credentials."""

from collections.abc import Iterator
from contextlib import contextmanager

from botocore import exceptions
from botocore.exceptions import ClientError

from reconciler.faults import Fault, Outage, Retry

DENIED = ("AccessDenied", "AllAccessDisabled", "403")
ABSENT = ("NoSuchKey", "NoSuchBucket", "404")

_RACED = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchUpload", "InvalidPart", "NoSuchKey", "404")
_BAD_KEYS = ("InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken", "InvalidTokenId")
_BAD_REGION = (
    "AuthorizationHeaderMalformed",
    "IllegalLocationConstraintException",
    "InvalidLocationConstraint",
    "InvalidRegion",
    "PermanentRedirect",
)
_FULL = ("XMinioStorageFull", "XMinioAdminBucketQuotaExceeded", "QuotaExceeded")
_PERMISSIONS = {
    "AbortMultipartUpload": "s3:AbortMultipartUpload",
    "CompleteMultipartUpload": "s3:PutObject",
    "CreateMultipartUpload": "s3:PutObject",
    "HeadObject": "s3:GetObject",
    "ListMultipartUploads": "s3:ListBucketMultipartUploads",
    "ListObjectsV2": "s3:ListBucket",
    "ListParts": "s3:ListMultipartUploadParts",
    "UploadPart": "s3:PutObject",
}
_SETUP = ("ProfileNotFound", "ConfigParseError", "RegionError", "CredentialRetrievalError", "TokenRetrievalError")
_KEYS = "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"


def code_of(error: ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")


@contextmanager
def ignoring(*codes: str) -> Iterator[None]:
    """Suppresses S3 errors with one of these codes."""
    try:
        yield
    except ClientError as error:
        if code_of(error) not in codes:
            raise


def is_race(error: ClientError) -> bool:
    """Whether somebody changed an object or an upload while we worked on it."""
    return code_of(error) in _RACED


def busy(place: str) -> Retry:
    return Retry("DestinationBusy", f"Another job is writing to {place}. Let it finish.")


def as_fault(error: Exception, place: str) -> Fault:
    """The fault for one of boto3's errors. `place` names the bucket and the endpoint."""
    if isinstance(error, ClientError):
        return _refusal(error, place)
    name = type(error).__name__
    if isinstance(error, exceptions.NoCredentialsError | exceptions.PartialCredentialsError):
        return Outage("StoreCredentialsMissing", f"There are no credentials for {place}. Set {_KEYS}, or use a role.")
    if isinstance(error, exceptions.SSLError):
        advice = "Check the scheme of AWS_ENDPOINT_URL, and set AWS_CA_BUNDLE for a private authority."
        return Outage("StoreUnavailable", f"Cannot make a TLS connection to {place}. {advice}")
    # The plain HTTPClientError is a request that could not be formed, as when a key ends in a line break.
    if isinstance(error, ValueError) or type(error) is exceptions.HTTPClientError or name.endswith(_SETUP):
        advice = f"Check AWS_ENDPOINT_URL, AWS_DEFAULT_REGION, AWS_PROFILE, {_KEYS}, also for stray line breaks."
        return Outage("StoreMisconfigured", f"Cannot form a request to {place} ({name}). {advice}")
    advice = "Check that it is up, that the network lets us through, and that AWS_ENDPOINT_URL is right."
    return Outage("StoreUnavailable", f"Cannot reach {place} ({name}). {advice}")


def _refusal(error: ClientError, place: str) -> Fault:
    code, operation = code_of(error), error.operation_name
    if is_race(error) and not operation.startswith("List"):
        return busy(place)
    if code in _BAD_KEYS or operation.startswith("AssumeRole"):
        return Outage(
            "StoreCredentialsRefused", f"The credentials for {place} are refused ({code}). Check {_KEYS}, or the role."
        )
    if code in DENIED and operation == "CreateBucket":
        advice = "Create it, or grant s3:CreateBucket."
        return Outage("BucketMissing", f"There is no {place}, and these credentials may not create it. {advice}")
    if code in DENIED:
        permission = _PERMISSIONS.get(operation, f"s3:{operation}")
        return Outage("StoreAccessDenied", f"Access to {place} is denied. Grant {permission} to these credentials.")
    if code == "NoSuchBucket":
        return Outage("BucketMissing", f"There is no {place} any more. The next pack job creates it again.")
    if code in _BAD_REGION:
        return Outage("StoreMisconfigured", f"The region is wrong for {place} ({code}). Set AWS_DEFAULT_REGION.")
    if code == "InvalidBucketName":
        return Outage("StoreMisconfigured", f"The name of {place} is refused. Use lower case, digits and hyphens.")
    if code == "RequestTimeTooSkewed":
        return Outage("StoreMisconfigured", f"Our clock is too far from that of {place}. Set the time.")
    if code in _FULL:
        return Outage("StoreFull", f"There is no room in {place} ({code}). Free some space, or raise its quota.")
    advice = "Check the store's health, and that AWS_ENDPOINT_URL names its S3 port."
    return Outage("StoreUnavailable", f"{operation} on {place} failed ({code}). {advice}")
