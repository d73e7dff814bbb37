"""Values that a file declares missing: Stata's and SAS's .a to .z, and SPSS's user-missing values.

One may be a withheld answer, which is a gap to fill, or a question that does not apply, which is not.
"""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesimpute.files.hints import Hints, spelt
from bayesimpute.table.codebook import Code
from bayesimpute.table.missing_codes import INAPPLICABLE, UNEXPLAINED, WITHHELD, plain_words

EVERY = "*"
_SKIPPED = re.compile(rf"{INAPPLICABLE}|appl(y|ic)|\bn/?ap?\b|skip|asked|universe|filter|design")
_GROUP, _SAMPLE = 10, 30  # rows


class Variable(NamedTuple):
    """A column as stored, with the cells that the file declares missing set apart."""

    values: pd.Series  # with gaps in those cells
    absent: pd.Series  # the codes of those cells alone; .a to .z as text
    labels: dict[Code, str]
    tagged: bool


def settle(variables: Mapping[str, Variable], hints: Hints) -> dict[str, tuple[Variable, list[Code]]]:
    """Make each declared value a gap or a value, and list the codes kept. Raise if one could be either."""
    groups = _Groups(variables)
    settled, doubts, used = {}, [], {EVERY}
    for name, variable in variables.items():
        kept: list[Code] = []
        for code, count in variable.absent.value_counts(sort=False).items():
            label = variable.labels.get(code, "")
            spellings = [spelt(code), *([code.upper()] if variable.tagged else []), *filter(None, [label])]
            keys = [*(f"{name}:{spelling}" for spelling in spellings), *spellings, EVERY]
            used.update(keys)
            choice = next((hints.declared[key] for key in keys if key in hints.declared), None)
            if choice is None and not set(spellings) & set(hints.missing):
                if reason := _doubt(name, variable, code, count, groups):
                    doubts.append((name, spelt(code), reason))
            elif choice not in (None, "gap"):
                variable, value = _kept(name, variable, code, choice)
                kept.append(value)
        settled[name] = variable, kept
    if unknown := [key for key in hints.declared if key not in used]:
        raise ValueError(f"declared= names {unknown[0]!r}, which no cell holds as a declared missing value.")
    if doubts:
        raise ValueError(_question(doubts, variables))
    return settled


def _doubt(name: str, variable: Variable, code: Any, count: int, groups: "_Groups") -> str | None:
    """Why a declared value may mean "does not apply"; None if it is plainly a gap."""
    label = variable.labels.get(code, "")
    words, shown = plain_words(label), f"{label!r}, " if label else ""
    withheld, vague = (re.search(rf"\b({kind})\b", words) for kind in (WITHHELD, UNEXPLAINED))
    if variable.values.isna().all():  # nothing to fill it from
        return None
    # Stata's own imputation leaves .a to .z alone, whatever their labels.
    if variable.tagged or _SKIPPED.search(words) or (words and not withheld and not vague):
        return f"{shown}{count} row{'s' * (count > 1)}"
    if count >= _GROUP and not withheld:
        rows = (variable.absent == code).reindex(variable.values.index, fill_value=False).to_numpy(bool)
        if group := groups.within(rows):
            return shown + group
    return None


def _question(doubts: list[tuple[str, str, str]], variables: Mapping[str, Variable]) -> str:
    found = "; ".join(f"column {name!r} holds {code} ({reason})" for name, code, reason in doubts[:8])
    more = f"; and there are {len(doubts) - 8} more such codes" if len(doubts) > 8 else ""
    name, code, _ = doubts[0]
    key = f"{name}:{code}"
    keep = f"declared={{{key!r}: 'keep'}} to keep it, or " if _can_keep(variables[name]) else ""
    return (
        f'{found}{more}. The file declares that missing, which may mean "does not apply". Pass '
        f"declared={{{key!r}: 'gap'}} to have it filled, {keep}declared={{{key!r}: 0}} for a number. "
        f"The key {code!r} stands for every column, and {EVERY!r} for every code. To fill a column only "
        "where it applies, choose 'gap' and give it only_if and otherwise when you impute."
    )


def _can_keep(variable: Variable) -> bool:
    """A letter can become a level among levels, but no number."""
    return not variable.tagged or bool(variable.values.dropna().isin(list(variable.labels)).all())


def _kept(name: str, variable: Variable, code: Any, choice: Any) -> tuple[Variable, Code]:
    value, labels = code if choice == "keep" else choice, variable.labels
    if choice == "keep" and variable.tagged:
        if not _can_keep(variable):
            key = f"{name}:{code}"
            raise ValueError(
                f"column {name!r} holds numbers, so {code} cannot stay in it. Give its number, as in "
                f"declared={{{key!r}: 0}}, or pass declared={{{key!r}: 'gap'}} and impute it with only_if."
            )
        value = int(max(number for number in labels if not isinstance(number, str))) + 1
        labels = {k: label for k, label in labels.items() if k != code} | {value: labels.get(code, code)}
    elif choice != "keep" and variable.values.dtype.kind != "f":
        value = spelt(value)
    values = variable.values.copy()
    values[variable.absent.index[variable.absent == code]] = value
    return variable._replace(values=values, labels=labels), value


class _Groups:
    """The sets of rows that share a value of some column, as those whom a question skips do."""

    def __init__(self, variables: Mapping[str, Variable]) -> None:
        self.variables = variables

    @cached_property
    def _samples(self) -> tuple[list[tuple[str, Any]], np.ndarray]:
        keys, samples = [], []
        for name, variable in self.variables.items():
            if variable.values.nunique() <= 100:
                for value, rows in variable.values.groupby(variable.values).indices.items():
                    if len(rows) >= _GROUP:
                        keys.append((name, value))
                        samples.append(rows[np.linspace(0, len(rows) - 1, _SAMPLE).astype(int)])
        return keys, np.array(samples, int).reshape(-1, _SAMPLE)

    def within(self, rows: np.ndarray) -> str | None:
        """Describe a group that `rows` follow, if there is one."""
        keys, samples = self._samples
        # A few rows of each group rule out nearly all of them.
        for k in np.flatnonzero(rows[samples].mean(axis=1) >= 0.4):
            name, value = keys[k]
            members = (self.variables[name].values == value).to_numpy(bool)
            if _follows(rows, members, len(keys)):
                level = self.variables[name].labels.get(value, spelt(value))
                return f"in {rows[members].sum()} of the {members.sum()} rows where {name} is {level}"
        return None


def _follows(rows: np.ndarray, members: np.ndarray, trials: int) -> bool:
    """Whether, beyond chance, `rows` hold all of a group, or most of it and nobody else."""
    inside, outside = rows[members], rows[~members]
    if inside.mean() >= 0.98 and trials * rows.mean() ** inside.sum() < 1e-3:
        return True
    return inside.mean() >= 0.5 and not outside.any() and trials * (1 - rows.mean()) ** len(outside) < 1e-3
