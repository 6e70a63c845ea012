"""Why a server's container, or one that downloads its weights or adapters, has ended."""

import re

import msgspec

from reconciler.backends.logs import with_log
from reconciler.core.types.plans import Document
from reconciler.faults import Failure

# vLLM's image links CUDA 13.
MIN_DRIVER = 580
# KServe's storage initializer logs only an exception's text: botocore's own, or KServe's rewording of it.
_STORE_DOWN = re.compile(
    r"Could not connect to the endpoint URL|Failed to connect to (S3 endpoint|proxy URL)|timeout on endpoint URL"
    r"|Connection was closed before|Connection broken|while reading from response stream|Max Retries Exceeded"
    r"|SSL validation failed|(S3 error \[|An error occurred \()(5\d\d|429|SlowDown|InternalError|ServiceUnavailable)"
)
_STORE_REFUSES = re.compile(
    r"S3 authentication failed|Invalid AWS credentials|Access denied to S3|Unable to locate credentials"
    r"|(S3 error \[|An error occurred \()(40[013]|AccessDenied|ExpiredToken|InvalidAccessKeyId|SignatureDoesNotMatch)"
)
_GPU_FULL = re.compile(
    r"CUDA out of memory|OutOfMemoryError|No available memory for the cache|than the available KV cache memory"
)
# The first is the container toolkit's, and the rest are CUDA's and torch's.
_OLD_DRIVER = re.compile(
    r"unsatisfied condition: cuda>=|NVIDIA driver on your system is too old|CUDA driver version is insufficient"
    r"|unsupported display driver / cuda driver combination|forward compatibility was attempted on non supported HW"
)


def reported(ending: Document) -> Failure | None:
    """The failure that one of our commands wrote to its termination log."""
    try:
        return msgspec.json.decode(ending.get("message", ""), type=Failure)
    except msgspec.DecodeError:
        return None


def download_failed(ending: Document, log: str) -> Failure:
    if (own := reported(ending)) and own.kind == "outage":
        return Failure("outage", "DownloadFailed", f"Its pod cannot get the weights, and keeps trying: {own.message}")
    if _STORE_DOWN.search(log):
        return Failure("outage", "DownloadFailed", with_log("Its pod cannot reach the store, and keeps trying.", log))
    if _STORE_REFUSES.search(log):
        message = "The store refuses its pod, which keeps trying. Check the Secret that kubernetes.secrets.s3 names."
        return Failure("outage", "DownloadFailed", with_log(message, log))
    message = "Its pod could not download the weights. Mend the cause and raise redeploy."
    return Failure("retry", "DownloadFailed", with_log(message, log))


def mirror_failed(ending: Document, log: str) -> Failure:
    """The mirror exits only before its first sync."""
    if (own := reported(ending)) and own.kind == "outage":
        message = f"Its container mirror cannot get the adapters, and keeps trying: {own.message}"
        return Failure("outage", "MirrorFailed", message)
    advice = "Check that kubernetes.images.fetch, or else job, has the controller's version, and raise redeploy."
    return Failure("retry", "MirrorFailed", with_log(f"The mirror of its adapters {ended(ending)}. {advice}", log))


def server_crashed(ending: Document, log: str) -> Failure:
    if old := old_driver(ending, log):
        return old
    if _GPU_FULL.search(log):
        advice = "Quantize it, raise serving.gpu_count, choose a larger GPU or lower the token limits."
        return Failure("terminal", "GpuOutOfMemory", with_log(f"The model does not fit its GPUs. {advice}", log))
    message = f"The server keeps dying; the last time it {ended(ending)}. Mend the cause and raise redeploy."
    return Failure("retry", "CrashLoop", with_log(message, log))


def old_driver(ending: Document, log: str) -> Failure | None:
    if not _OLD_DRIVER.search(f"{ending.get('message', '')}\n{log}"):
        return None
    message = (
        f"The node's NVIDIA driver is too old for the image. CUDA 13 needs {MIN_DRIVER} or later. "
        "Upgrade the driver and raise redeploy, or set kubernetes.images to builds for an older CUDA."
    )
    return Failure("terminal", "DriverTooOld", with_log(message, log))


def ended(ending: Document) -> str:
    if ending.get("reason") in ("StartError", "ContainerCannotRun"):
        return f"could not start ({ending.get('message')})"
    return f"ended with exit status {ending.get('exitCode')}"
