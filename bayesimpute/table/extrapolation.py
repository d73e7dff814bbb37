"""Find columns whose gaps lie where the column was never observed, so that any fill is a guess."""

from collections.abc import Iterator

import numpy as np

from bayesimpute.table.field import Field
from bayesimpute.table.notes import Note
from bayesimpute.table.rules import Reader, Rules
from bayesimpute.table.table import Table

_SHARE = 0.05  # of a column's gaps, before they are worth a note
_FEWEST = 5
_CHANCE = 0.001  # of a false note for a column that is missing completely at random
_SCREENED_ROWS, _PROBES = 20_000, 30


def extrapolation_notes(table: Table) -> list[Note]:
    """A note for each column with many gaps beyond the range, of some other column, that it was seen in.

    Only the ends of each column, and a few rows of each level, are looked at, until one of them is all gaps.
    """
    fields = [j for j in table.incomplete if table.fields[j].spec.derive is None]
    if not fields:
        return []
    step = -(-table.n_rows // _SCREENED_ROWS)
    sample = table.values[:, ::step]
    blank = np.isnan(sample[fields])
    rates = np.array([len(table.gap_rows[j]) for j in fields]) / table.n_rows
    # So many rows in a run are all gaps by chance less often than `_CHANCE`, over all the columns tried.
    by_chance = np.log(_CHANCE / (2 * len(table.fields))) / np.log(np.minimum(rates, 1 - 1e-9))
    least = np.maximum(np.maximum(by_chance, _FEWEST), _SHARE * rates * table.n_rows)
    probes = np.clip(least // step, 1, _PROBES).astype(int)
    suspects: dict[int, list[int]] = {}
    for k, field in enumerate(table.fields):
        found = np.zeros(len(fields), bool)
        for rows, whole in _probes(field, sample[k]):
            run = np.logical_and.accumulate(blank[:, rows], axis=1).sum(axis=1)
            found |= run >= (len(rows) if whole else probes)
        for at in np.flatnonzero(found).tolist():
            suspects.setdefault(at, []).append(k)
    notes = []
    for at, others in sorted(suspects.items()):
        j = fields[at]
        gaps, seen = _filled_rows(table, j), ~np.isnan(table.values[j])
        count, where = max(_beyond(table.fields[k], table.values[k], seen, gaps, rates[at]) for k in others)
        if count >= max(by_chance[at], _FEWEST, _SHARE * len(gaps)):
            start = f"extrapolated; {count} of its {len(gaps)} gaps lie where"
            advice = "Check those fills, or set them with only_if"
            texts = f"{start} {where}, and it is never observed there", f"{start} it is never observed"
            notes.append(Note(table.names[j], "extrapolated", *(f"{text}. {advice}" for text in texts)))
    return notes


def _probes(field: Field, values: np.ndarray) -> Iterator[tuple[np.ndarray, bool]]:
    """A column's most extreme rows at each end, inwards; or the first rows of each level."""
    rows = np.flatnonzero(~np.isnan(values))
    if field.kind == "nominal":
        rows = rows[np.argsort(values[rows], kind="stable")]
        levels = np.split(rows, np.flatnonzero(np.diff(values[rows])) + 1) if field.n_levels <= 100 else []
        yield from ((level[:_PROBES], True) for level in levels if len(level) >= _FEWEST)
    elif len(rows):
        count = min(_PROBES, len(rows))
        for keys in (values[rows], -values[rows]):
            ends = np.argpartition(keys, count - 1)[:count]
            yield rows[ends[np.argsort(keys[ends])]], False


def _filled_rows(table: Table, j: int) -> np.ndarray:
    """Field j's gaps, less those where it may not apply."""
    rows = table.gap_rows[j]
    if table.fields[j].spec.only_if is None:
        return rows
    rules = Rules(table)
    reader, rule = Reader(table, rules), rules.only_if[j]
    rows = rows[reader.known(rule)[rows]]
    return rows[reader.holds(rule, rows, np.zeros(table.n_cells))]


def _beyond(
    field: Field, values: np.ndarray, seen: np.ndarray, gaps: np.ndarray, rate: float
) -> tuple[int, str]:
    """How many of the gaps lie outside the `values` of the rows that are `seen`, and in words, where."""
    known, others = values[seen], values[gaps]
    known, others = known[~np.isnan(known)], others[~np.isnan(others)]
    if not len(known):
        return 0, ""
    if field.kind in ("nominal", "binary"):
        counts = np.bincount(others.astype(int), minlength=field.n_levels)
        counts[known.astype(int)] = 0
        counts[rate**counts > _CHANCE] = 0
        levels = [repr(level) for level in field.decode(np.flatnonzero(counts)).tolist()]
        where = f"{' or '.join(levels[:4])}{' or others' * (len(levels) > 4)}"
        return int(counts.sum()), f"{field.name} is {where}"
    ends = known.min(), known.max()
    outside = np.count_nonzero(others < ends[0]), np.count_nonzero(others > ends[1])
    shown = [f"{end:.6g}" if isinstance(end, float) else str(end) for end in field.decode(np.array(ends))]
    sides = [k for k in (0, 1) if outside[k] >= max(outside) / 10]
    where = " or ".join(f"{('below', 'above')[k]} {shown[k]}" for k in sides)
    return int(sum(outside[k] for k in sides)), f"{field.name} is {where}"
