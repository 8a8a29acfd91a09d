import subprocess
import sys
from types import SimpleNamespace

import boto3
import pytest

from converse_loop._cli import main
from tests.batch.queues import Queue
from tests.batch.shop import clerk
from tests.helpers import COMMAND, ROOT


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Each test works in a folder of its own, and the processes that it starts can import the tests."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def bedrock(local_bedrock):
    local_bedrock.respond(clerk)
    return local_bedrock


@pytest.fixture
def cli(bedrock, capsys):
    """Run the command in this process."""

    def run(*arguments):
        status = main(list(map(str, arguments)))
        out, err = capsys.readouterr()
        assert not out
        return SimpleNamespace(status=status, err=err)

    return run


@pytest.fixture
def start(bedrock):
    """Start the command in a process of its own."""
    processes = []

    def run(*arguments, stderr=subprocess.PIPE):
        processes.append(subprocess.Popen([*COMMAND, *map(str, arguments)], stderr=stderr, text=True))
        return processes[-1]

    yield run
    for process in processes:
        with process:
            process.kill()


@pytest.fixture
def s3(moto_server, bedrock):
    """A client, and the bucket `work`."""
    client = boto3.client("s3")
    client.create_bucket(Bucket="work")
    yield client
    bedrock.jobs.close()


@pytest.fixture
def queue(moto_server, bedrock, monkeypatch):
    monkeypatch.setattr("converse_loop._cli.batch_queue.POLL_SECONDS", 0.001)
    return Queue()
