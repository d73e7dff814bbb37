"""What an analysis asks of the imputation: the parts of a formula that plain tables may weaken."""

import ast
import re
from collections.abc import Collection, Hashable
from typing import Any, NamedTuple

from bayesimpute.formula.expressions import Expression, function_name
from bayesimpute.formula.parsing import Formula


class Request(NamedTuple):
    """An analysis, as the formula that tables should be compatible with."""

    formula: str | None  # None if a function's fit reads something that no formula can express
    family: Any = None
    from_function: bool = False
    unknown: str = ""  # what that is; empty if the fit's rows are not the table's
    remarks: tuple[str, ...] = ()  # for the summary, if the formula's columns were filled


def demands(formula: Formula, derived: Collection[Hashable], numeric: Collection[Hashable]) -> dict[Any, str]:
    """What no plain imputation is sure to respect, by a key that ignores spelling and the order of factors.

    The `derived` columns bend others, and the `numeric` ones are imputed as numbers, not level by level.
    """

    def bends(factor: Expression) -> bool:
        return factor.nonlinear or (_is_factor(factor) and any(name in numeric for name in factor.columns))

    parts: dict[Any, str] = {}
    if formula.survival:
        parts["outcome"] = "the survival outcome"
    elif bends(formula.outcome[0]):
        parts["outcome"] = formula.outcome[0].label
    for term in formula.terms:
        if term.product or any(map(bends, term.factors)) or any(name in derived for name in term.columns):
            keys = (
                meaning(factor) if bends(factor) else frozenset(factor.columns) for factor in term.factors
            )
            parts[frozenset(keys)] = term.label
    for kind, extras in (("offset", formula.offsets), ("strata", formula.strata)):
        parts |= {(kind, meaning(extra)): f"{kind}({extra.label})" for extra in extras}
    return parts


def meaning(expression: Expression) -> Hashable:
    """Equal for two spellings of a factor, such as `np.log(x)` and `log(x)`, or two reference levels."""
    if _is_factor(expression) and not expression.nonlinear:
        return "C", expression.columns
    return re.sub(r"\b(np|numpy)\.", "", expression.label)


def _is_factor(expression: Expression) -> bool:
    return any(function_name(node) in ("C", "factor") for node in ast.walk(expression.node))
