"""Sessions saved in format 2 must always open, go on and repeat nothing. Never regenerate format_2/."""

import json
import shutil
from ast import literal_eval
from pathlib import Path

import pytest

from converse_loop import MaxTurnsExceeded, events
from converse_loop.errors import RequestConflict, StaleApproval
from converse_loop.sessions import SQLiteSessions
from converse_loop.testing import call
from tests.helpers import assistant, results, said, user

from .format_2.warehouse import CLAUDE, NOTE, NOVA, Parcel, Warehouse, ships
from .support import texts
from .test_format import table_of

SAVED = Path(__file__).with_name("format_2")


@pytest.fixture(params=["sqlite", "dynamodb"])
def house(request, tmp_path):
    """`told` and `histories` are what the version that wrote the sessions reported."""
    if request.param == "sqlite":
        store = SQLiteSessions(shutil.copy(SAVED / "sqlite.bin", tmp_path))
        request.addfinalizer(store.close)
    else:
        store = table_of(request.getfixturevalue("dynamodb"), SAVED / "dynamodb.jsonl")
    house = Warehouse(store)
    vars(house).update(json.loads((SAVED / f"{request.param}.json").read_text()))
    return house


def last_results(house, request=-1):
    return [said(result) for result in results(house.bedrock.requests[request]["messages"][-1])]


def test_every_history_opens_whole_and_takes_a_new_prompt(house):
    assert [[info.id, info.owner] for info in house.store.list()] == [saved[:2] for saved in house.histories]
    assert len(house.histories) == 20
    for session, owner, history in house.histories:
        before = literal_eval(history)
        assert house.store.messages(session, owner) == before != []
        after = house.run("Something else", session=session, owner=owner).messages
        assert (after[: len(before)], after[-2:]) == (before, [user("Something else"), assistant("Done.")])
        assert house.store.messages(session, owner) == after
    # Only the idempotent call may run again, and a decided call may be finished.
    assert set(house.effects) <= {"A", "large one"} and house.effects.count("A") == len(house.keys)


def test_requests_are_answered_from_the_store_before_and_after_a_new_turn(house):
    for asked in range(2):
        first = house.run(["Read this", NOTE], session="finished", request_id="1")
        second = house.run("Ship A", session="finished", request_id="2")
        assert (first.text, len(first.messages)) == ("A short note.", 2)
        assert (second.text, len(second.messages)) == ("A has left.", 6)
        assert second.usage["outputTokens"] > 0 and second.cost > 0
        with pytest.raises(RequestConflict):
            house.run("Ship B", session="finished", request_id="2")
        assert (len(house.bedrock.requests), house.effects) == (asked, [])
        house.run("Thanks", session="finished")


def test_regenerating_keeps_a_side_effect(house):
    assert house.run(session="finished", regenerate=True).done
    assert (last_results(house), house.effects) == (["Shipped A."], [])


def test_a_pause_keeps_its_ids_and_runs_each_call_once(house):
    (pending,) = house.run("Ship both", session="paused", request_id="1").pending
    assert ([pending.id], pending.input) == (house.told["paused"], {"order": "large"})
    for _ in range(2):
        assert house.run(session="paused", approvals={pending.id: True}).done
    assert (house.effects.count("large"), len(house.bedrock.requests)) == (1, 1)
    assert last_results(house) == ["Shipped small.", "Shipped large."]


def test_decisions_stand_with_their_edits_and_who_made_them(house):
    last, seen = house.told["partly decided"][2], []
    assert [pending.id for pending in house.loop.read("partly decided").pending] == [last]
    assert house.run(session="partly decided", approvals={last: True}, on_event=seen.append).done
    assert house.effects == ["large one", "large 3"]
    assert "Out of stock." in last_results(house)[1]
    assert "mia" in [event.by for event in seen if isinstance(event, events.ToolResult)]


def test_an_earlier_decision_is_harmless_again_and_cannot_be_changed(house):
    approved, denied = house.told["decided earlier"]
    assert house.run(session="decided earlier", approvals={approved: True, denied: False}).text == "One has left."
    with pytest.raises(StaleApproval):
        house.run(session="decided earlier", approvals={denied: True})
    assert (house.effects, house.bedrock.requests) == ([], [])


def test_a_side_effect_that_was_killed_is_unknown_and_is_not_run_again(house):
    result = house.run("Ship A to C", session="killed", request_id="1")
    assert [call.input for call in result.unknown] == [{"order": "B"}]
    assert not {"A", "B"} & set(house.effects)
    assert last_results(house)[0] == "Shipped A."


def test_an_idempotent_call_that_was_killed_runs_again_under_its_key(house):
    result = house.run("Charge A", session="idempotent killed", request_id="1")
    assert (result.done, result.unknown, house.keys) == (True, [], [house.told["key"]])


def test_an_unknown_outcome_is_still_reported_and_its_call_is_refused(house):
    assert [call.id for call in house.run("Ship it", session="unknown", request_id="1").unknown] == house.told[
        "unknown"
    ]
    house.bedrock.script(ships("lost"))
    assert house.run(session="unknown", regenerate=True).done
    assert (house.effects, len(house.bedrock.requests)) == ([], 2)


def test_a_paused_child_goes_on_where_it_was(house):
    (pending,) = house.run("Ask the porter", session="child paused", request_id="1").pending
    assert [pending.id] == house.told["child paused"]
    for _ in range(2):
        assert house.run(session="child paused", approvals={pending.id: True}).done
    assert (house.effects, len(house.bedrock.requests)) == (["large"], 2)
    assert "Shipped A." in str(house.bedrock.requests[0])


def test_a_killed_child_repeats_nothing(house):
    result = house.run("Ask the porter", session="child killed", request_id="1")
    assert (result.done, house.effects) == (True, [])
    assert {"order": "B"} in [call.input for call in result.unknown]


def test_a_summary_stands_for_its_messages_which_can_be_recalled(house):
    house.bedrock.script(call("recall", query="Note 1"))
    assert len(house.run("What was first?", session="summary").messages) == 24
    assert "Note 1:" not in str(house.bedrock.requests[0]) and "Note 9:" in str(house.bedrock.requests[0])
    assert "Note 1:" in last_results(house)[0]


def test_the_whole_of_a_cut_result_can_be_recalled(house):
    house.bedrock.script(call("recall", query="4711"))
    house.run("What is the code?", session="cut result")
    assert "The code is 4711" not in str(house.bedrock.requests[0])
    assert "The code is 4711" in last_results(house)[0]


@pytest.mark.parametrize("session", ["refused", "just refused"])
def test_a_refused_prompt_stays_in_the_history_and_out_of_requests(house, session):
    assert "POISON" in texts(house.run("Hello?", session=session).messages)
    assert "POISON" not in str(house.bedrock.requests[-1])
    assert session != "refused" or (len(house.bedrock.requests), "A fact" in str(house.bedrock.requests)) == (1, True)


@pytest.mark.parametrize(
    ("session", "model", "parcel"),
    [("typed natively", CLAUDE, Parcel(city="Oslo", kilos=2.5)), ("typed by tool", NOVA, Parcel(city="Lima", kilos=4))],
)
def test_a_typed_answer_comes_back_before_and_after_a_new_turn(house, session, model, parcel):
    loop = house.loop.replace(model=model)
    for asked in range(2):
        assert loop.replace(output=Parcel).run("Describe it", session=session, request_id="1").output == parcel
        assert len(house.bedrock.requests) == asked
        assert loop.run("Thanks", session=session).done


def test_each_request_of_a_regenerated_session_keeps_its_own_answer(house):
    for asked in range(2):
        first = house.run("Where is A?", session="regenerated", request_id="1")
        second = house.run(session="regenerated", regenerate=True, request_id="2")
        third = house.run("More", session="regenerated", request_id="3")
        assert [(each.text, len(each.messages)) for each in (first, second, third)] == [
            ("First.", 4),
            ("Second.", 2),
            ("Later.", 4),
        ]
        assert len(house.bedrock.requests) == asked
        assert texts(house.run(session="regenerated", regenerate=True).messages, "assistant") == ["Second.", "Done."]


def test_a_limit_is_raised_again_for_a_repeat_and_lifted_by_a_resume(house):
    limited = house.loop.replace(max_turns=2)
    with pytest.raises(MaxTurnsExceeded):
        limited.run("Ship it all", session="at a limit", request_id="1")
    assert (house.bedrock.requests, house.effects) == ([], [])
    assert limited.run(session="at a limit").done
    assert (house.effects, last_results(house)) == ([], ["Shipped B."])


def test_an_owner_keeps_their_session(house):
    assert house.run("I am Ann", session="owned", owner="ann", request_id="1").text == "Hello, Ann."
    assert house.run(session="owned", owner="ann", approvals={house.told["owned"][0]: True}).done
    assert [(info.id, info.title) for info in house.store.list("ann")] == [("owned", "I am Ann")]
    assert house.store.delete("owned", owner="ann")
    assert (texts(house.store.messages("owned")), house.effects) == (["I am nobody"], ["large"])


def test_the_queue_of_approvals_is_kept_and_can_be_emptied(house):
    queue = list(house.store.list(pending=True))
    assert [info.id for info in queue] == ["owned", "child paused", "partly decided", "paused"]
    for info in queue:
        assert house.run(session=info.id, owner=info.owner, approvals={call.id: False for call in info.pending}).done
    assert list(house.store.list(pending=True)) == []
