"""Compares the digests of two methods' code, which different Pythons may have taken.

A user's code is digested as bytecode, so its digest means something only under the Python that
took it. Whatever stores digests therefore files them by Python, and gains a set under each new one.
"""

from typing import NamedTuple

type Code = dict[str, dict[str, str]]
"""Digests, by the tag of the Python that took them and then by the name of the part."""

CODE_OF = "code of "
ANY_PYTHON = "any"
"""The tag for a part made of our code alone, whose digest is the same under every Python."""


class Verdict(NamedTuple):
    """The names of the parts whose code differs, and of those for which nobody can tell."""

    changed: list[str]
    unchecked: list[str]


def compare(stored: Code, current: Code) -> Verdict:
    """Judges each part that both have."""
    verdict, theirs = Verdict([], []), _by_part(current)
    for name, old in _by_part(stored).items():
        new = theirs.get(name, old)
        if shared := old.keys() & new.keys():
            if any(old[tag] != new[tag] for tag in shared):
                verdict.changed.append(name)
        elif not {*old.values()} & {*new.values()}:
            (verdict.changed if ANY_PYTHON in old | new else verdict.unchecked).append(name)
    return verdict


def merged(stored: Code, current: Code) -> Code:
    """Returns all the digests of two records of the same code."""
    return {tag: stored.get(tag, {}) | current.get(tag, {}) for tag in stored | current}


def adoption_notice(place: object, unchecked: list[str]) -> str:
    """Says that some parts are taken on trust, this once."""
    return (
        f"{place} was made under another Python or release, so your code in {', '.join(unchecked)} "
        "cannot be compared with what made it. It is taken to be the same, and from now on an "
        "edit is noticed."
    )


def _by_part(code: Code) -> dict[str, dict[str, str]]:
    parts: dict[str, dict[str, str]] = {}
    for tag, digests in code.items():
        for name, digest in digests.items():
            parts.setdefault(name, {})[tag] = digest
    return parts
