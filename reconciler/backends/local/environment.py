"""The environment of a local job or server: the loop's own, less the credentials that it has no use for."""

import re
from collections.abc import Mapping, Sequence

from reconciler.redaction import is_secret

# These hold a credential, or lead to one, though their names do not say so.
_CONTROLLERS = re.compile(r"RECONCILER_(?!STATE_DIR$).*|GIT_.*|SSH_(AUTH_SOCK|ASKPASS.*)|PG[A-Z]+|KUBECONFIG")
_HUB = re.compile(r"HF_.*TOKEN(_PATH)?|HUGGING_FACE_HUB_TOKEN")
# All but the settings, such as the region and the endpoint.
_S3 = re.compile(r"AWS_(.*(KEY|TOKEN|CREDENTIAL|PROFILE).*|ROLE_.*|CONFIG_FILE)")
_S3_ARGUMENT = re.compile(r"(--[\w-]+=)?s3://")
_JOBS_ON_THE_HUB = ("pack", "publish")


def for_job(environment: Mapping[str, str], arguments: Sequence[str]) -> dict[str, str]:
    """The environment for `reconciler ARGUMENTS`."""
    return _filtered(environment, hub=arguments[0] in _JOBS_ON_THE_HUB, s3=any(map(_S3_ARGUMENT.match, arguments)))


def for_server(environment: Mapping[str, str], *, downloads: bool = False) -> dict[str, str]:
    """The environment for a server, or for the download from S3 that precedes it and the mirror beside it."""
    return _filtered(environment, hub=False, s3=downloads)


def _filtered(environment: Mapping[str, str], *, hub: bool, s3: bool) -> dict[str, str]:
    def is_given(name: str, value: str) -> bool:
        if _HUB.fullmatch(name):
            return hub
        if _S3.fullmatch(name):
            return s3
        return not (_CONTROLLERS.fullmatch(name) or is_secret(name, value))

    return {name: value for name, value in environment.items() if is_given(name, value)}
