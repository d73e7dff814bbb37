"""What becomes of gaps that completed tables still have, and of fits whose rows differ."""

from collections.abc import Hashable, Iterable, Mapping, Sequence

import pandas as pd

from bayesimpute.wording import listed

Gaps = Mapping[Hashable, int]


def count_gaps(table: pd.DataFrame, columns: Iterable[Hashable]) -> Gaps:
    """The number of gaps in each of these columns that has any."""
    counts = {name: int(table[name].isna().to_numpy().sum()) for name in columns}
    return {name: count for name, count in counts.items() if count}


def unfilled(tables: Sequence[Gaps]) -> list[Hashable]:
    """The columns that have gaps in some tables and none in others."""
    gappy = dict.fromkeys(name for gaps in tables for name in gaps)
    return [name for name in gappy if not all(name in gaps for gaps in tables)]


def require_completed(tables: Sequence[Gaps]) -> None:
    """Refuse a table that lacks fills which the others have, as the original data do."""
    if columns := unfilled(tables):
        number = next(k for k, gaps in enumerate(tables, 1) if columns[0] in gaps)
        names = listed(name for name in columns if name in tables[number - 1])
        raise ValueError(
            f"Table {number} of {len(tables)} has gaps in {names}, which other tables have filled. Pool "
            "completed tables only: leave out the original data."
        )


def left_out(lost: Sequence[int], rows: int, tables: Sequence[Gaps]) -> list[str]:
    """A remark on the rows that each table lost to gaps, out of `rows`."""
    if not max(lost):
        return []
    columns = listed(dict.fromkeys(name for gaps in tables for name in gaps))
    about = "up to " * (min(lost) < max(lost))
    return [f"Left out {about}{max(lost)} of {rows} rows, which still have gaps in {columns}."]


def differing_rows(rows: Iterable[int | None]) -> list[str]:
    """A remark, unless every fit has as many rows."""
    counts = {count for count in rows if count}
    if len(counts) < 2:
        return []
    return [
        f"The analyses use from {min(counts):,} to {max(counts):,} rows. That is right for a subgroup that "
        "an imputed column defines; otherwise check that every table is whole."
    ]
