"""A headless browser that can reach nothing but loopback."""

import os
import shutil

import pytest

QUIET = ("--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic")


def open_chromium():
    """The driver, for a `with` block. The test is skipped where there is no browser."""
    from selenium import webdriver

    binary, driver = shutil.which("chromium") or shutil.which("chromium-browser"), shutil.which("chromedriver")
    if not (binary and driver):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    small = ("--window-size=1200,800", "--renderer-process-limit=2", "--disable-dev-shm-usage")
    for argument in ("--headless", "--disable-gpu", "--no-first-run", only_loopback, *QUIET, *small, *as_root):
        options.add_argument(argument)
    return webdriver.Chrome(options, webdriver.ChromeService(driver))
