"""Trims the Python environment that runs it, for the controller's image, and compiles what is left."""

import compileall
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

# S3, and the services from which boto3 can get credentials.
AWS_SERVICES = {"s3", "signin", "sso", "sso-oidc", "sts"}
UNUSED = (
    "numpy/**/tests",
    "scipy/**/tests",
    *(f"scipy/{part}" for part in ("cluster", "datasets", "io", "ndimage", "odr", "signal", "stats")),
    "sqlalchemy/testing",
    "alembic/testing",
    "kubernetes/aio",
    "kubernetes/e2e_test",
)
# The backend sends plain documents, so it imports few of the client's hundreds of typed modules.
NOT_COMPILED = ("kubernetes/client/api", "kubernetes/client/models")
ENTRIES = ("reconciler.arena.ratings", "reconciler.backends.kubernetes.backend", "reconciler.gateway.app")


def main() -> None:
    packages = Path(sysconfig.get_path("purelib"))
    services = (each for name in ("botocore", "boto3") for each in (packages / name / "data").iterdir())
    unused = [each for each in services if each.is_dir() and each.name not in AWS_SERVICES]
    for folder in (*unused, *(found for pattern in UNUSED for found in packages.glob(pattern))):
        shutil.rmtree(folder, ignore_errors=True)
    # The root file system is read-only, so Python could not keep what it compiles at run time.
    compileall.compile_dir(packages, quiet=2, workers=0)
    for name in NOT_COMPILED:
        shutil.rmtree(packages / name / "__pycache__")
    # The build fails here if a library has come to need what was taken out.
    without_git = {"GIT_PYTHON_REFRESH": "quiet"}
    subprocess.run([sys.executable, "-B", "-c", f"import {', '.join(ENTRIES)}"], env=without_git, check=True)


if __name__ == "__main__":
    main()
