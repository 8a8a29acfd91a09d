"""What is particular to a file: erasing, locks, interruptions and versions."""

import itertools
import random
import re
import shutil
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from converse_loop.sessions import SessionBusy, SessionError, SQLiteSessions
from converse_loop.sessions._sqlite import database

from .saving import on_disk, save, state

RELEASED = Path(__file__).with_name("format_1") / "states/sqlite.bin"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "sessions.db"


@pytest.fixture
def store(path):
    with SQLiteSessions(path) as store:
        yield store


@pytest.fixture
def neighbour(path, store):
    with closing(sqlite3.connect(path, isolation_level=None, check_same_thread=False)) as db:
        yield db


def test_deleted_sessions_leave_no_text_among_their_neighbours(store, path):
    """With this many, SQLite moves rows between pages, and secure_delete alone leaves copies of them."""
    rng = random.Random(1)
    for key in range(60):
        store.acquire(str(key), "holder", 600)
    for turn in range(1200):
        key = rng.randrange(60)
        text = f"<secret {key}>" * rng.choice([1, 3, 8])
        store.write(str(key), "holder", {f"m/{turn}": text.encode(), "state": state(str(key), title=text)})
    kept = set(rng.sample(range(60), 20))
    for key in set(range(60)) - kept:
        store.write(str(key), "holder", {}, 0)
        assert store.delete(str(key))
    assert {int(key) for key in re.findall(rb"<secret (\d+)>", on_disk(path))} == kept


@pytest.mark.parametrize("then", ["run", "close", "open"])
def test_an_expired_session_leaves_no_text(path, clock, then):
    with SQLiteSessions(path, ttl=60) as store:
        save(store, "s", {"m/0": b"secret " * 2000, "state": state("s", title="secret")})
        assert b"secret" in on_disk(path)
        clock.advance(61)
        if then == "run":
            store.acquire("other", "holder", 30)
        elif then == "close":
            store.close()
        else:
            SQLiteSessions(path).close()
        assert b"secret" not in on_disk(path)


def test_text_that_a_reader_kept_in_the_log_goes_with_the_next_run(store, path, neighbour, monkeypatch):
    monkeypatch.setattr("converse_loop.sessions._sqlite.store._LEAST_PATIENCE", 0)
    save(store, "s", {"state": state("s", title="secret")})
    neighbour.execute("BEGIN")
    neighbour.execute("SELECT * FROM records").fetchall()
    assert store.delete("s")
    assert b"secret" in on_disk(path)
    neighbour.execute("COMMIT")
    store.acquire("other", "holder", 30)
    assert b"secret" not in on_disk(path)


def test_a_locked_file_is_busy_only_when_nothing_has_run(store, neighbour, monkeypatch):
    store.acquire("s", "holder", 30)
    monkeypatch.setattr(database, "PATIENCE", 0)
    monkeypatch.setattr("converse_loop.sessions._sqlite.store.PATIENCE", 0)
    neighbour.execute("BEGIN IMMEDIATE")
    with pytest.raises(SessionBusy):
        store.take("other", "holder", 30)
    with pytest.raises(SessionBusy):
        store.delete("other")
    with pytest.raises(SessionError, match="Another process") as caught:
        store.write("s", "holder", {"m/0": b"Hello"})
    assert not isinstance(caught.value, SessionBusy)


def test_a_write_waits_for_a_locked_file_and_keeps_no_reader_waiting(store, neighbour, monkeypatch):
    store.acquire("s", "holder", 30)
    store.write("s", "holder", {"m/0": b"old"})
    waiting, sleep = threading.Event(), database.time.sleep
    monkeypatch.setattr(database.time, "sleep", lambda seconds: (waiting.set(), sleep(seconds)))
    neighbour.execute("BEGIN IMMEDIATE")
    with ThreadPoolExecutor() as pool:
        writing = pool.submit(store.write, "s", "holder", {"m/0": b"new"})
        assert waiting.wait(20)
        assert store.read("s", "m/") == {"m/0": b"old"}
        neighbour.execute("ROLLBACK")
        writing.result()
    assert store.read("s", "m/") == {"m/0": b"new"}


def at_call(number, action):
    """A profiler that acts on entering the function with this number, which is where Python handles signals."""
    calls = itertools.count()

    def profile(frame, event, _):
        if event == "call" and next(calls) == number:
            action()

    return profile


def test_ctrl_c_at_any_point_leaves_no_lock_no_transaction_and_no_half_write(store, neighbour):
    def interrupt():
        raise KeyboardInterrupt

    interruptions = []  # Each keeps its frames alive, as an application's handler does.
    for point in itertools.count():
        key, step = str(point), "take"
        records = {"m/0": b"Hello", "state": state(key)}
        sys.setprofile(at_call(point, interrupt))
        try:
            store.take(key, "holder", 600)
            step = "later"
            store.write(key, "holder", records, 0)
            store.read_from(key, "m/", "m/0")
            store.delete(key)
        except KeyboardInterrupt as interruption:
            interruptions.append(interruption)
        else:
            if sys.getprofile():  # Otherwise it has raised, in a finalizer that the collector happened to run.
                break
        finally:
            sys.setprofile(None)
        neighbour.executescript("BEGIN IMMEDIATE; ROLLBACK")
        with ThreadPoolExecutor() as pool:
            assert pool.submit(store.read, key, "").result(20) in ({}, records)
        if step == "take":
            store.acquire(key, "next", 30)
    assert len(interruptions) > 30


def test_a_finalizer_that_uses_the_store_at_any_point_neither_hangs_nor_spoils_a_write(store):
    outcomes = []

    def release():
        try:
            store.write("dropped", "holder", {}, 600)
            outcomes.append("written")
        except SessionError:
            outcomes.append("refused")

    store.acquire("dropped", "holder", 600)
    store.acquire("s", "holder", 600)
    for point in itertools.count():
        records = {"m/0": b"%d" % point, "state": state("s")}
        sys.setprofile(at_call(point, release))
        try:
            store.write("s", "holder", records)
        finally:
            sys.setprofile(None)
        assert store.read("s", "") == records
        if len(outcomes) == point:
            break
    assert set(outcomes) == {"written", "refused"}


def test_a_closed_store_says_so(store):
    store.close()
    with pytest.raises(SessionError, match="closed"):
        store.read("s", "")


def test_a_newer_file_asks_for_an_upgrade_and_is_left_alone(store, path):
    store.close()
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 99")
    before = path.read_bytes()
    with pytest.raises(SessionError, match=r"format 99\. Upgrade"):
        SQLiteSessions(path)
    assert path.read_bytes() == before


def records_in(path):
    with closing(sqlite3.connect(path)) as db:
        return sorted(db.execute("SELECT session, name, value FROM records"))


def test_upgrading_a_file_erases_what_was_deleted_before(path):
    shutil.copy(RELEASED, path)
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute("PRAGMA secure_delete = FAST")  # As version 0.1.0 deleted.
        db.execute("DELETE FROM records WHERE session = 'overflowed'")
    assert b"is on its way" in on_disk(path)
    with SQLiteSessions(path):
        assert b"is on its way" not in on_disk(path)


def test_processes_that_start_together_upgrade_a_file_once(path):
    shutil.copy(RELEASED, path)
    before = records_in(path)
    script = (
        "import sys; from converse_loop.sessions import SQLiteSessions; print(flush=True); input(); "
        "store = SQLiteSessions(sys.argv[1]); print(len(store.read('finished', 'm/')), flush=True); input()"
    )
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    workers = [subprocess.Popen([sys.executable, "-c", script, path], **options) for _ in range(3)]
    for worker in workers:
        worker.stdout.readline()
    for worker in workers:
        worker.stdin.write("\n")
    assert [worker.stdout.readline() for worker in workers] == ["6\n"] * 3
    for worker in workers:
        worker.communicate("\n", timeout=60)
    assert records_in(path) == before


def test_a_file_that_the_old_version_has_open_is_not_upgraded_under_it(path, monkeypatch):
    shutil.copy(RELEASED, path)
    monkeypatch.setattr(database, "PATIENCE", 0)
    with closing(sqlite3.connect(path)) as old:
        old.execute("SELECT * FROM records").fetchall()
        with pytest.raises(SessionBusy, match="Stop it"):
            SQLiteSessions(path)
        assert old.execute("PRAGMA user_version").fetchone() == (1,)
    SQLiteSessions(path).close()


def test_asking_for_a_session_that_does_not_exist_leaves_nothing(store, neighbour):
    assert store.take("s", "holder", 30) is None
    store.write("s", "holder", {}, 0)
    assert not store.delete("other")
    assert neighbour.execute("SELECT * FROM sessions").fetchall() == []


def test_no_run_waits_for_a_backup_that_reads_the_file(store, neighbour, monkeypatch):
    monkeypatch.setattr("converse_loop.sessions._sqlite.store._LEAST_PATIENCE", 0)
    monkeypatch.setattr(database, "_ONE_WAIT", 60)
    store._database.disconnect()
    save(store, "old", {"state": state("old")})
    neighbour.execute("BEGIN")
    neighbour.execute("SELECT * FROM records").fetchall()
    began = time.monotonic()
    assert store.delete("old")
    save(store, "new", {"state": state("new")})
    assert time.monotonic() - began < 30
