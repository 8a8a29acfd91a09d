"""Stores of the kinds that users write."""

import threading
import time

from converse_loop.sessions import LeaseLost, SessionBusy, SessionStore


class FourMethods(SessionStore):
    def __init__(self):
        self.records, self.leases, self.lock = {}, {}, threading.Lock()

    def acquire(self, session, holder, seconds):
        with self.lock:
            if self.leases.get(session, (None, 0))[1] > time.time():
                raise SessionBusy("Held.")
            self.leases[session] = (holder, time.time() + seconds)

    def write(self, session, holder, records, seconds=None):
        with self.lock:
            if self.leases[session][0] != holder:
                raise LeaseLost("Taken over.")
            self.records.setdefault(session, {}).update(records)
            if seconds is not None:
                self.leases[session] = (holder, time.time() + seconds)

    def read(self, session, prefix):
        with self.lock:
            return {name: value for name, value in self.records.get(session, {}).items() if name.startswith(prefix)}

    def delete(self, session):
        self.records.pop(session, None)


def scramble(records):
    return {name: bytes(byte ^ 0xAA for byte in value) for name, value in records.items()}


class Scrambling:
    def write(self, session, holder, records, seconds=None):
        super().write(session, holder, scramble(records), seconds)

    def read(self, session, prefix):
        return scramble(super().read(session, prefix))
