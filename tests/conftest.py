import logging
import os
import signal
import threading

import pytest
from hypothesis import HealthCheck, settings

from converse_loop import TOOLS
from converse_loop._run import model

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--local-model", nargs=2, metavar=("URL", "NAME"), help="run tests/test_local_model.py on it")
    parser.addoption("--live", action="store_true", help="run tests/test_live.py against the real Bedrock")
    parser.addoption("--live-declined", metavar="PROMPT", help="with --live, Anthropic's test string for a refusal")
    parser.addoption(
        "--live-job", nargs=2, metavar=("S3_URI", "ROLE_ARN"), help="with --live, also run a real batch job"
    )


def pytest_configure():
    # A shell starts its background jobs with SIGINT ignored, and the commands under test would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Some tests log lone surrogates on purpose, which xdist cannot send between its processes."""
    report = yield
    report.sections = [(title, text.encode(errors="backslashreplace").decode()) for title, text in report.sections]
    return report


@pytest.fixture(autouse=True)
def isolated(request, monkeypatch, tmp_path):
    """No test sees the machine's AWS settings or another test's tools, or waits long for a retry."""
    if not (request.config.getoption("live") and request.node.get_closest_marker("live")):
        for name in [name for name in os.environ if name.startswith(("AWS_", "CONVERSE_LOOP_"))]:
            monkeypatch.delenv(name)
        for name, value in {
            "AWS_ACCESS_KEY_ID": "testing",
            "AWS_SECRET_ACCESS_KEY": "testing",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "XDG_STATE_HOME": str(tmp_path / "state"),
        }.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr("boto3.DEFAULT_SESSION", None)
        monkeypatch.setattr(model, "FIRST_DELAY", 0.001)
    yield
    TOOLS.clear()


@pytest.fixture
def moto_server(monkeypatch):
    """moto on loopback, for DynamoDB, S3 and SQS in this process and its children."""
    from moto.backends import get_backend
    from moto.core.models import MockAWS
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    app, lock = DomainDispatcherApplication(create_backend_app), threading.Lock()
    get_backend("dynamodb")  # Loading it during a request can outlast the store's read timeout.

    def atomic(environ, start_response):  # moto's conditional writes are not.
        with lock:
            return list(app(environ, start_response))

    server = make_server("127.0.0.1", 0, atomic, threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"
    for service in ("DYNAMODB", "S3", "SQS"):
        monkeypatch.setenv(f"AWS_ENDPOINT_URL_{service}", url)
    yield url
    server.shutdown()
    server.server_close()
    MockAWS().reset()
