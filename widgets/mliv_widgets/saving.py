"""Write a file without ever replacing one."""

import itertools
from pathlib import Path


def save_new(path: Path, content: bytes) -> Path:
    """Write to `path`, or to name-2, name-3 ... if that is taken. Returns the path written."""
    stem, *suffixes = path.name.rsplit(".", 2 if path.suffix.lower() == ".gz" else 1)
    candidate, numbers = path, itertools.count(2)
    while True:
        try:
            with candidate.open("xb") as file:
                file.write(content)
            return candidate
        except FileExistsError:
            candidate = path.with_name(".".join([f"{stem}-{next(numbers)}", *suffixes]))
