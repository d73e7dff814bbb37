"""Find a column that is plainly a regression with an interaction, and take that for the analysis.

If ``y ~ x * z``, then x given y and z has a slope and a spread that both bend with z. No equation for x
learns that well where x is mostly missing, and its doubt would shrink the interaction. The regression of y
states it exactly, so x is weighed by that likelihood, as if ``analysis=`` had named it.
"""

import numpy as np

from bayesimpute.formula.expressions import quoted
from bayesimpute.models.chained.pilot import screening
from bayesimpute.models.chained.pilot.choices import ROWS_A_TERM
from bayesimpute.models.chained.pilot.sample import spread_rows
from bayesimpute.models.chained.setup import Setup
from bayesimpute.models.chained.spec import MAIN
from bayesimpute.table import Table

NONE = np.empty(0, int)
SCORE = 4.0  # standard errors: of the product, and of any sign that the errors are not even and normal
_JUDGED_ROWS = 400  # what so many rows would not show is too slight to matter
_SEARCHED_ROWS, _MOST_TERMS = 1000, 40


def find_interaction(setup: Setup) -> np.ndarray:
    """The fields y, x and z of the clearest one that has a gap in x or z, or `NONE`."""
    table, features = setup.table, setup.features
    plain = {"kind", "bounds", "missing", "real", "blank"}
    if setup.structure.active or any(
        f.spec.given().keys() - plain or "`" in str(f.name) for f in table.fields
    ):
        return NONE
    terms = np.array([row for c in features.codings if c.groups[0] == MAIN for row in c.main_effects], int)
    if not 3 <= len(terms) <= min(_MOST_TERMS, table.n_rows / ROWS_A_TERM):
        return NONE
    owners, (matrix, places) = features.owners[terms], setup.pilot.common
    seen, matrix = places.seen[owners] > 0, matrix[terms].astype(float)
    rough = (matrix - matrix.mean(axis=1, keepdims=True))[
        :, spread_rows(np.arange(seen.shape[1]), _SEARCHED_ROWS)
    ]
    errors = np.linalg.solve(rough @ rough.T + 1e-3 * np.eye(len(terms)), rough)  # each on the others, scaled
    single, gappy = np.bincount(owners)[owners] == 1, np.isin(owners, table.incomplete)
    wanted = np.triu(np.outer(single, single) & (gappy[:, None] | gappy), 1)
    best, found = SCORE, NONE
    linked = setup.structure.links.fields  # as an outcome, such a column might lose its relation
    for y in (a for a, j in enumerate(owners) if not table.fields[j].levelled and j not in linked):
        scores = screening.product_scores(rough.T, rough.T, errors[y]) * wanted
        scores[y] = scores[:, y] = 0
        x, z = divmod(int(scores.argmax()), len(terms))
        rows = seen[[y, x, z]].all(axis=0)
        if scores[x, z] > SCORE / 2 and (score := _score(matrix[:, rows], y, x, z)) > best:
            best, found = score, owners[[y, x, z]]
    return found


def formula_of(table: Table, interaction: np.ndarray) -> str | None:
    return "{} ~ {} * {}".format(*(quoted(table.names[j]) for j in interaction)) if len(interaction) else None


def _score(matrix: np.ndarray, y: int, x: int, z: int) -> float:
    """That of x times z in the linear regression of y; 0 unless that is the plain account of the three."""
    if (n := matrix.shape[1]) < max(50, ROWS_A_TERM * len(matrix)):
        return 0.0
    design = _quadratic(matrix, y, x, z)
    fitted = design @ (coefficients := (mapping := screening.hat(design)) @ matrix[y])
    errors, few = matrix[y] - fitted, spread_rows(np.arange(n), _JUDGED_ROWS)
    error = max(np.linalg.norm(mapping[-1] * errors), np.linalg.norm(mapping[-1]) * errors.std())
    score = float(abs(coefficients[-1]) / (error + 1e-12) * np.sqrt(len(few) / n))
    if score < SCORE or screening.irregular(design[few], fitted[few], errors[few], SCORE):
        return 0.0
    # Linear regressions give the same likelihood in any order, so the one that gains the most comes last.
    return score * (_left(matrix, y, x, z) < min(_left(matrix, x, y, z), _left(matrix, z, x, y)))


def _quadratic(matrix: np.ndarray, y: int, x: int, z: int) -> np.ndarray:
    """The design for y. It has both squares, since a curve in either factor could pass for their product."""
    a, b = matrix[x], matrix[z]
    return np.column_stack([np.ones(len(a)), np.delete(matrix, y, 0).T, a * a, b * b, a * b])


def _left(matrix: np.ndarray, y: int, x: int, z: int) -> float:
    """The share of the linear fit's squared error that the squares and the product leave."""
    design = _quadratic(matrix, y, x, z)
    curved, straight = (
        np.var(matrix[y] - d @ (screening.hat(d) @ matrix[y])) for d in (design, design[:, :-3])
    )
    return float(curved / (straight + 1e-300))
