"""What a row of cells looks like beside the others, which tells a case from a title, a header or a note."""

import re
from collections import Counter
from collections.abc import Sequence

from bayesimpute.files.hints import Hints

HEAD = 200  # rows that show what the columns hold
MARGIN = 30  # rows at either end that may be no cases
FIGURE = re.compile(r"[-+−($€£]*[.,]?\d[\d\W]*(?:[^\W\d][\d\W]*){0,10}(?<!\?)")

Row = Sequence[str]
Cells = dict[int, str]  # those of a row that are not gaps, by position


def filled(row: Row, hints: Hints) -> Cells:
    return {j: cell for j, cell in enumerate(map(str.strip, row)) if cell not in hints.gaps}


def figure_columns(rows: Sequence[Cells]) -> set[int]:
    """Positions of the columns that mostly hold numbers or dates."""
    votes: Counter[int] = Counter()
    for row in rows:
        votes.update({j: 1 if FIGURE.fullmatch(cell) else -1 for j, cell in row.items()})
    return {j for j, vote in votes.items() if vote > 0}


def words_in(row: Cells, figures: set[int]) -> list[str]:
    return [cell for j, cell in row.items() if j in figures and not FIGURE.fullmatch(cell)]


def has_figure(row: Cells, figures: set[int]) -> bool:
    return any(j in figures and FIGURE.fullmatch(cell) for j, cell in row.items())


def column_of(rows: Sequence[Cells], j: int) -> list[str]:
    return [row[j] for row in rows if j in row]


def shape_of(cell: str) -> str:
    """P30 and P7 have one shape, and so have Ann Lee and Bo Chan."""
    kinds = "".join("9" if c.isdigit() else "A" if c.isupper() else "a" if c.isalpha() else c for c in cell)
    return re.sub(r"(.)\1+", r"\1", kinds)


def belongs(cell: str, others: list[str]) -> bool:
    """Whether a cell is one of its column's levels, or is numbered as the other cells are."""
    shape = shape_of(cell)
    return cell in others or ("9" in shape and any(shape_of(other) == shape for other in others))
