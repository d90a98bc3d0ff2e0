"""Save a study's draws as they finish, so that it can resume.

Format 1: one JSON Lines file for each estimator, named by a fingerprint of the simulator, the sample size and
the estimator. Each line is ``{"format": 1, "method": ..., "seed": ..., "records": [...]}``.
"""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import joblib

from mliv_nb.errors import InputError

Record = dict[str, Any]

FORMAT = 1


class Store:
    """The finished draws of one estimator, by seed. Without a folder they are kept in memory only."""

    def __init__(self, folder: str | Path | None, method: str, recipe: tuple[object, ...]) -> None:
        self.done: dict[int, list[Record]] = {}
        self._method, self._path = str(method), None
        if folder is None:
            return
        if Path(folder).is_file():
            raise InputError(f"store={str(folder)!r} is a file. Give a folder.")
        Path(folder).mkdir(parents=True, exist_ok=True)
        fingerprint = hashlib.sha256(_describe((self._method, *recipe), set()).encode()).hexdigest()
        self._path = Path(folder) / f"draws-{fingerprint[:20]}.jsonl"
        for line in self._path.read_text(encoding="utf-8").splitlines() if self._path.exists() else []:
            with suppress(json.JSONDecodeError):  # a line cut short by an interruption is drawn again
                saved = json.loads(line)
                self.done[saved["seed"]] = saved["records"]

    def add(self, seed: int, records: list[Record]) -> None:
        self.done[seed] = records
        # A failure may have been the machine's, such as a lack of memory, so it is tried again on resuming.
        if self._path and "failure" not in records[0]:
            line = json.dumps({"format": FORMAT, "method": self._method, "seed": seed, "records": records})
            with self._path.open("a", encoding="utf-8") as file:
                file.write("\n" + line)


def _describe(value: object, seen: set[int]) -> str:
    """Text that changes when a setting or the user's own code does, and is the same in every process."""
    if isinstance(value, partial):
        return _describe((value.func, value.args, value.keywords), seen)
    if isinstance(value, Mapping):
        return _describe(sorted(value.items(), key=lambda item: str(item[0])), seen)
    if isinstance(value, tuple | list):
        return f"({','.join(_describe(item, seen) for item in value)})"
    if isinstance(value, set | frozenset):
        return repr(sorted(map(repr, value)))
    if isinstance(value, CodeType):
        return _describe((value.co_code, value.co_consts, value.co_names), seen)
    if isinstance(value, type | ModuleType):
        return value.__name__
    if isinstance(value, FunctionType):
        if id(value) in seen or (value.__module__.startswith("mliv_nb.") and not value.__closure__):
            return value.__name__
        seen.add(id(value))
        reads = [cell.cell_contents for cell in value.__closure__ or ()]
        reads += [value.__globals__[name] for name in value.__code__.co_names if name in value.__globals__]
        return _describe((value.__code__, value.__defaults__, value.__kwdefaults__, reads), seen)
    if value is None or isinstance(value, str | bytes | int | float):
        return repr(value)
    try:
        return str(joblib.hash(value))
    except Exception:  # an open file or a lock cannot be hashed, and holds no setting
        return type(value).__name__
