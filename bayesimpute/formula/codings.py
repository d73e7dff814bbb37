"""How many columns a formula's terms give, and which of them lose a level to give full rank."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import product
from math import prod

import pandas as pd

MOST_COEFFICIENTS, MOST_IN_PRODUCTS = 5000, 1000


def require_small(terms: Mapping[str, Sequence[str]], widths: Mapping[str, int], equations: int) -> None:
    """Refuse too many coefficients before any is computed. Factors are named as for `codings`."""
    sizes: dict[frozenset[str], int] = {}
    for label, term in terms.items():
        # A categorical factor gives its contrasts, and also stands for the term without it.
        choices = [(name, "") if name[0] == "k" else (name,) for name in term]
        for chosen in product(*choices):
            part = frozenset(filter(None, chosen))
            sizes[part] = prod(widths[name] - (name[0] == "k") for name in part)
        if len(term) > 1 and sum(size for part, size in sizes.items() if len(part) > 1) > MOST_IN_PRODUCTS:
            raise ValueError(
                f"With {label}, the formula's products pass the limit of {MOST_IN_PRODUCTS:,} coefficients. "
                "Merge levels, or drop that product."
            )
    if (total := equations * sum(sizes.values())) > MOST_COEFFICIENTS:
        widest = max(terms, key=lambda label: prod(widths[name] for name in terms[label]))
        raise ValueError(
            f"The formula has {total:,} coefficients, and the limit is {MOST_COEFFICIENTS:,}. Drop terms or "
            f"merge levels, starting with {widest}; for clusters, write (1 | group)."
        )


@lru_cache(maxsize=64)
def codings(terms: tuple[tuple[str, ...], ...], intercept: bool) -> list[list[dict[str, bool]]]:
    """For each term, the products that give it full rank: which factors enter, and which lose a level.

    Factors are named `k...` if categorical and `x...` if not; nothing else about them matters here.
    """
    import formulaic

    if not any(name.startswith("k") for term in terms for name in term):
        return [[dict.fromkeys(term, False)] for term in terms]
    frame = pd.DataFrame(
        {name: pd.Categorical([0, 1]) if name[0] == "k" else [0.0, 1.0] for term in terms for name in term}
    )
    text = " + ".join([str(int(intercept)), *map(":".join, terms)])
    structure = formulaic.model_matrix(text, frame, context={}, output="numpy").model_spec.structure
    return [
        [{part.factor.expr: part.reduced for part in scoped.factors} for scoped in row.scoped_terms]
        for row in structure[int(intercept) :]
    ]
