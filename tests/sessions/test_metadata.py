"""The JSON that a run keeps with its session."""

from converse_loop import Loop
from converse_loop.testing import LocalBedrock


def test_metadata_stays_with_its_session_until_a_later_run_replaces_it(store):
    loop = Loop(client=LocalBedrock(lambda request: "Hi.").client(), sessions=store)
    gold, oslo = {"plan": "gold"}, {"city": "Oslo"}
    for given, kept in [(gold, gold), (None, gold), (oslo, oslo)]:
        result = loop.run("Hello", session="s", metadata=given)
        assert (result.metadata, loop.read("s").metadata, next(store.list()).metadata) == (kept, kept, kept)
