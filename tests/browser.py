"""Headless Chromium, installed from Debian's packages where there is none."""

import os
import shutil
import subprocess
from contextlib import closing, contextmanager

import pytest
from filelock import FileLock
from playwright.sync_api import sync_playwright

from tests.tools import FOLDER

NAMES = ("chromium", "chromium-browser", "google-chrome")
PACKAGES = ("chromium", "fonts-dejavu-core")
# Or it calls Google's hosts at every start.
QUIET = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)


@contextmanager
def chromium(back_forward_cache=False):
    """Playwright runs an event loop in this thread until the end, so no test that needs its own may come between.

    It turns the back/forward cache off unless asked, though every user's browser has one.
    """
    FOLDER.mkdir(exist_ok=True)
    with FileLock(FOLDER / "browser.lock"):
        path = _found() or _installed()
    ignored = ["--disable-back-forward-cache"] if back_forward_cache else []
    with (
        sync_playwright() as driver,
        closing(driver.chromium.launch(executable_path=path, args=QUIET, ignore_default_args=ignored)) as browser,
    ):
        yield browser


def _found():
    return next(filter(None, map(shutil.which, NAMES)), None)


def _installed():
    as_root = () if os.geteuid() == 0 else ("sudo", "--non-interactive")
    apt = (*as_root, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq", "-o", "DPkg::Lock::Timeout=120")
    cause = "apt-get installed none"
    try:
        for arguments in (("update",), ("install", "--yes", "--no-install-recommends", *PACKAGES)):
            subprocess.run([*apt, *arguments], check=True, capture_output=True, text=True)
    except subprocess.CalledProcessError as error:
        cause = error.stderr.strip()
    except OSError as error:
        cause = str(error)
    advice = f"Install it, so that one of {', '.join(NAMES)} is on PATH."
    return _found() or pytest.fail(f"These tests need Chromium and could not install it: {cause}\n{advice}", False)
