"""What the function finds, and brings, in Lambda's environment."""

import json
from importlib.metadata import distribution

import botocore.session
from packaging.requirements import Requirement

from converse_loop import Loop
from converse_loop.aws_lambda import make_handler
from converse_loop.sessions import DynamoDBSessions
from converse_loop.testing import LocalBedrock
from tests.helpers import ROOT

from .support import Context


def test_warm_invocations_make_no_new_client(dynamodb, local_bedrock, monkeypatch):
    made, create = [], botocore.session.Session.create_client

    def counted(self, service, *args, **options):
        made.append(service)
        return create(self, service, *args, **options)

    monkeypatch.setattr(botocore.session.Session, "create_client", counted)
    local_bedrock.respond(lambda request: "Hello.")
    handler = make_handler(Loop(sessions=DynamoDBSessions("sessions")))
    assert made == []
    for _ in range(3):
        assert handler({"prompt": "Hi"}, Context())["done"]
    assert sorted(made) == ["bedrock-runtime", "dynamodb"]


def test_a77_the_package_takes_under_a_third_of_lambdas_250_mb():
    needed, sizes = ["converse-loop"], {}
    while needed:
        package = distribution(needed.pop())
        if package.name not in sizes:
            sizes[package.name] = sum(file.size or 0 for file in package.files)
            wanted = map(Requirement, package.requires or ())
            needed += [r.name for r in wanted if not r.marker or r.marker.evaluate({"extra": ""})]
    own = sum(path.stat().st_size for path in (ROOT / "converse_loop").rglob("*.py"))
    assert "botocore" in sizes
    assert own + sum(sizes.values()) < 250e6 / 3


def test_a78_a_boto3_that_predates_prompt_caching_still_works(tmp_path, monkeypatch):
    model = botocore.session.get_session().get_service_data("bedrock-runtime")
    for shape in ("ContentBlock", "SystemContentBlock", "Tool"):
        del model["shapes"][shape]["members"]["cachePoint"]
    del model["shapes"]["ConverseRequest"]["members"]["outputConfig"]
    folder = tmp_path / "bedrock-runtime" / model["metadata"]["apiVersion"]
    folder.mkdir(parents=True)
    (folder / "service-2.json").write_text(json.dumps(model))
    bedrock = LocalBedrock(["Hello."])
    with bedrock.serve() as url:
        monkeypatch.setenv("AWS_DATA_PATH", str(tmp_path))
        old = botocore.session.get_session().create_client("bedrock-runtime", endpoint_url=url)
        assert "cachePoint" not in old.meta.service_model.shape_for("ContentBlock").members
        assert make_handler(Loop(client=old, system="Be kind. " * 5000))({"prompt": "Hi"}, Context())["done"]
