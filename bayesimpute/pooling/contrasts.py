"""Reading linear combinations of coefficients from text, dicts and matrices."""

import ast
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd


def _unknown(what: Any, terms: Sequence[Any]) -> ValueError:
    return ValueError(
        f"{what!r} is not a term or a linear combination of terms. The terms are {list(terms)}."
    )


def _parse(text: str, terms: Sequence[Any]) -> np.ndarray:
    """The weights in text such as "a - 2 * b = 1", then the constant that they are added to."""
    # formulaic's LinearConstraints cannot read "a = -1", "a == b" or "1e-3 * a".
    slots = {str(term): i for i, term in enumerate(terms) if isinstance(term, str)}
    names = "|".join(map(re.escape, sorted(slots, key=len, reverse=True))) or "(?!)"
    source = re.sub(rf"`?(?<![\w.])({names})(?![\w.])`?", lambda name: f"_{slots[name[1]]}_", text)
    left, _, right = source.replace("==", "=").partition("=")
    unit = np.eye(len(terms) + 1)

    def weights(node: ast.expr) -> np.ndarray:
        match node:
            case ast.Name(name) if name in {f"_{i}_" for i in slots.values()}:
                return unit[int(name.strip("_"))]
            case ast.Constant(int() | float() as number):
                return number * unit[-1]
            case ast.UnaryOp(ast.USub(), inner):
                return -weights(inner)
            case ast.BinOp(first, op, second):
                a, b = weights(first), weights(second)
                if isinstance(op, ast.Add | ast.Sub):
                    return a + b if isinstance(op, ast.Add) else a - b
                if isinstance(op, ast.Mult) and not (a[:-1].any() and b[:-1].any()):
                    return a * b[-1] if a[:-1].any() else b * a[-1]
                if isinstance(op, ast.Div) and b[-1] and not b[:-1].any():
                    return a / b[-1]
        raise _unknown(text, terms)

    try:
        return weights(ast.parse(f"({left}) - ({right or 0})", mode="eval").body)
    except SyntaxError:
        raise _unknown(text, terms) from None


def _row(contrast: Any, terms: Sequence[Any]) -> tuple[str, np.ndarray]:
    if isinstance(contrast, str):
        return contrast, _parse(contrast, terms)
    if isinstance(contrast, Mapping | pd.Series):
        for term in contrast.keys():  # noqa: SIM118  (a Series iterates over its values)
            if term not in terms:
                raise _unknown(term, terms)
        contrast = [contrast.get(term, 0) for term in terms]
    row = np.asarray(contrast, float)
    if row.shape != (len(terms),) or not np.isfinite(row).all():
        raise ValueError(f"A contrast needs one finite weight for each of the terms {list(terms)}.")
    label = " + ".join(f"{w:g} * {term}" for w, term in zip(row, terms, strict=True) if w)
    return re.sub(r"(?<![\d.])1 \* ", "", label).replace("+ -", "- "), np.append(row, 0)


def read_contrasts(contrasts: Any, terms: Sequence[Any]) -> tuple[list[Any], np.ndarray, np.ndarray]:
    """Names, a row of weights for each, and the constants to add."""
    if isinstance(contrasts, pd.DataFrame):
        contrasts = dict(contrasts.fillna(0).iterrows())
    names = None
    parts = contrasts.values() if isinstance(contrasts, Mapping) else contrasts
    if isinstance(contrasts, str | pd.Series) or all(isinstance(x, int | float | np.number) for x in parts):
        contrasts = [contrasts]
    elif isinstance(contrasts, Mapping):
        names, contrasts = list(contrasts), parts
    labels, rows = zip(*(_row(contrast, terms) for contrast in contrasts), strict=True)
    matrix = np.array(rows)
    if not matrix[:, :-1].any(axis=1).all():
        raise ValueError("A contrast must give some term a weight other than zero.")
    return names or list(labels), matrix[:, :-1], matrix[:, -1]
