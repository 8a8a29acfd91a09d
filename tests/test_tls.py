"""Our clients read the CA bundle once, and still check every connection against it."""

import ssl
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import trustme
from botocore.exceptions import SSLError

from converse_loop import chat
from converse_loop.testing import LocalBedrock, _server, delay
from tests.helpers import bedrock_client, user


@pytest.fixture
def present(monkeypatch, tmp_path):
    """Serve the local Bedrock over TLS. This sets the certificate for new connections, and returns the server."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.cert_pem.write_to_path(tmp_path / "bundle.pem")
    accept, bedrock = _server._Server.get_request, LocalBedrock(lambda _: delay(0.1, "Hi."))

    def accept_tls(server):
        connection, address = accept(server)
        return context.wrap_socket(connection, server_side=True, do_handshake_on_connect=False), address

    def configure(host="127.0.0.1", issuer=authority):
        issuer.issue_cert(host).configure_cert(context)
        return bedrock

    monkeypatch.setattr(_server._Server, "get_request", accept_tls)
    monkeypatch.setattr(_server._BedrockHandler, "_wait", lambda _, seconds: bool(time.sleep(seconds)))
    with bedrock.serve() as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", url.replace("http:", "https:"))
        monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "bundle.pem"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield configure


def ask(_=None):
    return chat([user("Hi")], max_retry_wait=0)["text"]


def test_many_connections_read_the_bundle_once(present, monkeypatch):
    bedrock, reads, read = present(), [], ssl.SSLContext.load_verify_locations
    monkeypatch.setattr(ssl.SSLContext, "load_verify_locations", lambda *args: reads.append(read(*args)))
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(ask, range(8))) == {"Hi."}
    assert len(reads) == 1 < bedrock.peak_in_flight


@pytest.mark.parametrize("certificate", [{"host": "bedrock.invalid"}, {"issuer": trustme.CA()}])
def test_a_bad_certificate_on_a_later_connection_is_refused(present, certificate):
    present()
    ask()
    bedrock_client().close()
    bedrock = present(**certificate)
    with pytest.raises(SSLError):
        ask()
    assert len(bedrock.requests) == 1


def test_a_bundle_that_has_changed_is_read_again(present, tmp_path):
    present()
    ask()
    bedrock_client().close()
    present(issuer=(new := trustme.CA()))
    new.cert_pem.write_to_path(tmp_path / "bundle.pem", append=True)
    assert ask() == "Hi."
