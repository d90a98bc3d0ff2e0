"""The two exceptions of the package, and checks of plain arguments."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from numbers import Integral, Real


class InputError(ValueError):
    """The data or an argument cannot be used. The message names the cause and the remedy."""


class Cancelled(Exception):
    """A progress callback asked for the work to stop."""


def suggestion(name: object, known: Iterable[str]) -> str:
    """A " Did you mean ...?" for a mistyped name, or nothing."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    close = get_close_matches(str(name).lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[close[0]]!r}?" if close else ""


def listing(names: Iterable[object], most: int = 5) -> str:
    """The first few names, quoted, and a count of the rest."""
    quoted = [repr(name) for name in names]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def one_of(argument: str, value: object, allowed: Collection[str]) -> None:
    if not isinstance(value, str) or value not in allowed:
        raise InputError(
            f"{argument} must be one of {listing(allowed, 20)}, not {value!r}.{suggestion(value, allowed)}"
        )


def whole_number(argument: str, value: object, least: int, most: int | None = None) -> None:
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not whole or not least <= int(value) <= (most or float("inf")):  # type: ignore[call-overload]
        span = f"from {least:,} to {most:,}" if most else f"of at least {least:,}"
        raise InputError(f"{argument} must be a whole number {span}, not {value!r}.")


def share(argument: str, value: object) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise InputError(f"{argument} must be a number between 0 and 1, not {value!r}.")
