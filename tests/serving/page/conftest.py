import pytest

from tests.chromium import open_chromium

from .browser import Site, Tab


@pytest.fixture(scope="package")
def chromium():
    """One browser serves all of the page's tests."""
    with open_chromium() as browser:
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
