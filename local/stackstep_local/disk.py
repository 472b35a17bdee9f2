"""The SQLite file that holds everything moto would forget. Each write is on disk before its caller is answered."""

import os
import sqlite3
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from stackstep_local.home import FORMAT, LocalError

_SCHEMA = """
CREATE TABLE IF NOT EXISTS items (table_name TEXT, key TEXT, item TEXT, PRIMARY KEY (table_name, key)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS objects (bucket TEXT, key TEXT, body BLOB, PRIMARY KEY (bucket, key));
CREATE TABLE IF NOT EXISTS executions (machine TEXT, name TEXT, input TEXT, started TEXT, PRIMARY KEY (machine, name));
CREATE TABLE IF NOT EXISTS stream (position INTEGER PRIMARY KEY AUTOINCREMENT, record TEXT);
CREATE TABLE IF NOT EXISTS messages (id TEXT UNIQUE, queue TEXT, message TEXT);
CREATE TABLE IF NOT EXISTS requests (
    position INTEGER PRIMARY KEY AUTOINCREMENT, service TEXT, subject TEXT, seed TEXT, headers TEXT, body BLOB
);
"""

Statement = tuple[str, Sequence[Any]]


class Disk:
    def __init__(self, path: Path) -> None:
        os.close(os.open(path, os.O_CREAT, 0o600))
        self._lock = threading.Lock()
        self._database = sqlite3.connect(path, check_same_thread=False)
        if self._database.execute("PRAGMA user_version").fetchone()[0] > FORMAT:
            raise LocalError(f"A newer release of Stackstep wrote {path}. Use that release or a later one.")
        self._database.executescript(
            f"PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; {_SCHEMA} PRAGMA user_version = {FORMAT};"
        )

    def write(self, statements: Iterable[Statement]) -> None:
        with self._lock, self._database:
            for sql, values in statements:
                self._database.execute(sql, values)

    def read(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        with self._lock:
            return self._database.execute(sql, values).fetchall()

    def freeze(self) -> None:
        """Take no more writes, so that nothing that fails during a shutdown is recorded."""
        self._lock.acquire()
        self._database.close()
