import os
import shutil

import pytest
from selenium import webdriver

from .browser import Site, Tab

QUIET = ("--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic")


@pytest.fixture(scope="package")
def chromium():
    """One browser serves all of the page's tests."""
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
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


@pytest.fixture
def browser(chromium):
    """After each test, no script has failed and nothing has been refused by the page's policy."""
    yield chromium
    complaints = [entry["message"] for entry in chromium.get_log("browser") if entry["source"] != "network"]
    for handle in chromium.window_handles[1:]:
        chromium.switch_to.window(handle)
        chromium.close()
    chromium.switch_to.window(chromium.window_handles[0])
    assert complaints == []


@pytest.fixture
def make_site(memory):
    sites = []

    def make(around=lambda app: app, **options):
        sites.append(site := Site(memory, **options))
        site.start(around(site.app()))
        return site

    yield make
    for site in sites:
        site.close()


@pytest.fixture
def site(make_site):
    return make_site()


@pytest.fixture
def visit(site, browser):
    return lambda name: Tab(browser, site.url, name)
