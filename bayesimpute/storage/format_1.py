"""What a file of format 1 lacks, worked out from what it holds. The layouts here are those of 0.1.0."""

import re
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any

from bayesimpute.sampling.posterior import Posterior
from bayesimpute.storage.format_1_chained import labelled_draws
from bayesimpute.table import Table
from bayesimpute.table.notes import Note

# Each code with the wording that format 1 had for it, and whether that wording can quote the table.
_NOTES = {
    "kind": (r"modelled as ", False),
    "floor": (r"bounded below by 0", False),
    "carried": (r"carried through unmodelled", True),
    "constant": (r"constant; ", True),
    "missing": (r"\d+ cells held a declared", False),
    "unused_levels": (r"\d+ of its levels are never", False),
    "point_masses": (r"modelled with point masses", True),
    "visited": (r"filled at step ", False),
    "compatible": (r"drawn compatible with ", True),
    "approximate": (r"drawn by its usual equation", False),
    "restates": (r"restates the outcome", False),
    "cluster_level": (r"constant within each ", False),
    "clusters": (r"\d+ clusters, with random", False),
    "derived": (r"computed as ", True),
    "not_applicable": (r"\d+ gaps do not apply", False),
    "against_rule": (r"\d+ observed values (lie in rows|disagree)", False),
    "solved": (r"observed in \d+ rows where", False),
    "sparse_levels": (r"seldom observed where ", True),
    "delta": (r"not missing at random", True),
    "unsettled": (r"did not settle", False),
    "diverged": (r".* of NUTS diverged", False),
}


def migrate(table: Table, parts: dict[str, Any]) -> tuple[Table, Posterior]:
    """Give the notes their codes, and the draws of chained equations their labels."""
    names, posterior = table.frame.columns, parts["posterior"]
    posterior = replace(posterior, notes=_as_notes(posterior.notes, names))
    if parts["model"] == "chained":
        posterior = replace(posterior, labelled=labelled_draws(table, posterior, parts["settings"]))
    return replace(table, notes=_as_notes(table.notes, names)), posterior


def _as_notes(texts: Iterable[str], columns: Iterable[Hashable]) -> tuple[Note, ...]:
    """Format 1 kept each note as bare text."""
    heads = {f"{name}: ": name for name in sorted(columns, key=lambda name: -len(str(name)))}

    def parsed(whole: str) -> Note:
        head = next((head for head in heads if whole.startswith(head)), "all columns: ")
        text = whole.removeprefix(head)
        code = next((code for code, (start, _) in _NOTES.items() if re.match(start, text)), "other")
        quotes = code == "other" or _NOTES[code][1]
        return Note(heads.get(head), code, text, "see result.notes" if quotes else None)

    return tuple(text if isinstance(text, Note) else parsed(text) for text in texts)
