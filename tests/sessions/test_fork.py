import os
import subprocess
import sys

import pytest

from converse_loop.sessions import SQLiteSessions

DAEMON = """
import os, sys
from converse_loop import Loop
from converse_loop.sessions import SQLiteSessions

loop = Loop(sessions=SQLiteSessions(sys.argv[1]))
loop.run("From the parent", session="parent")
parent_gone, held_by_parent = os.pipe()
if os.fork():
    sys.exit()
os.close(held_by_parent)
os.read(parent_gone, 1)
loop.run("From the child", session="child")
os._exit(0)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_what_a_forked_child_stores_outlives_its_parent(local_bedrock, tmp_path):
    local_bedrock.script("One.", "Two.")
    subprocess.run([sys.executable, "-c", DAEMON, tmp_path / "s.db"], capture_output=True, check=True, timeout=60)
    with SQLiteSessions(tmp_path / "s.db") as store:
        assert [len(store.messages(name)) for name in ("parent", "child")] == [2, 2]
