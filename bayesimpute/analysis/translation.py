"""Restating the model of a function's fit as a formula of the table that the function was given."""

import ast
import re
from collections.abc import Hashable

import numpy as np
import pandas as pd

from bayesimpute.analysis.recognition import Recogniser
from bayesimpute.analysis.statements import Statement
from bayesimpute.formula.demands import Request
from bayesimpute.formula.design import codes_of, floats_of, levels_of
from bayesimpute.formula.expressions import Coded, Expression, function_name, mask, quoted

_LEAST_SUBGROUP = 20  # rows, on either side
_FEW_LEVELS = 6
_SLOPES = (
    "The tables allow for a random intercept only. If the other random effects are large, their terms' "
    "intervals are too narrow; repeated measures can be imputed as one row a subject."
)
_RESHAPED = (
    "The function reshapes the table, so the imputation was not checked against its model. If that has "
    "products, curves or a survival outcome in filled columns, name them with impute(..., analysis=)."
)


class _Unknown(Exception):
    """No expression of the table's columns was found for `args[0]`."""


def translate(stated: Statement, table: pd.DataFrame, whole: bool = True) -> Request | None:
    """The formula that tables should be compatible with; None for arrays that are not recognised.

    Unless `whole`, `table` is a sample, and the columns that the fit names are taken to be unchanged.
    """
    rows = _rows(stated.frame, table) if whole else None
    repeated = whole and len(stated.frame) > len(table)
    summarised = whole and rows is None and not repeated and stated.moments is None
    try:
        if not summarised:
            return _Translator(stated, table, rows).request()
    except _Unknown as error:
        if stated.has_formula and not repeated:
            return Request(None, from_function=True, unknown=error.args[0])
    return Request(None, from_function=True, remarks=(_RESHAPED,)) if stated.has_formula else None


def _same(a: pd.Series, b: pd.Series) -> np.ndarray:
    """Row by row, whether `a` is `b` or a gap."""
    if a.dtype == b.dtype and a.array.equals(b.array):
        return np.ones(len(a), bool)
    if a.dtype.kind in "iufb" and b.dtype.kind in "iufb":
        equal = np.isclose(floats_of(a), floats_of(b), rtol=1e-6, atol=0)
    else:
        equal = a.astype(str).to_numpy() == b.astype(str).to_numpy()
    return equal | a.isna().to_numpy()


def _rows(frame: pd.DataFrame, table: pd.DataFrame) -> np.ndarray | None:
    """The position in `table` of each row of `frame`: by index, order or values, whichever fits best."""
    if len(frame) > len(table) or frame.columns.has_duplicates:
        return None
    shared = [name for name in frame.columns if name in table.columns]
    guesses = [np.arange(len(table))] if len(frame) == len(table) else []
    if table.index.is_unique and table.index.nlevels == frame.index.nlevels:
        guesses.insert(0, table.index.get_indexer(frame.index))

    def agreement(rows: np.ndarray) -> int:
        return sum(bool(_same(frame[name], table[name].iloc[rows]).all()) for name in shared)

    scored = [(agreement(rows), rows) for rows in guesses if rows.min() >= 0]
    if all(score < len(shared) for score, _ in scored):
        usable = [name for name in shared if pd.api.types.infer_dtype(table[name]) != "mixed"]
        if keys := [name for name in usable if frame[name].isin(table[name]).all()]:
            known, wanted = (part[keys].astype(table.dtypes[keys]) for part in (table, frame))
            hashes, sought = (pd.util.hash_pandas_object(part, index=False) for part in (known, wanted))
            distinct, first = np.unique(hashes, return_index=True)
            found = pd.Index(distinct).get_indexer(sought)
            if found.min() >= 0 and (len(keys) == len(shared) or len(distinct) > len(table) / 2):
                scored.append((agreement(first[found]), first[found]))
    score, rows = max(scored, key=lambda pair: pair[0], default=(0, None))
    return rows if score or len(frame) == len(table) else None


class _Translator:
    def __init__(self, stated: Statement, table: pd.DataFrame, rows: np.ndarray | None) -> None:
        self.stated, self.table, self.rows = stated, table, rows
        self.frame = frame = stated.frame.reset_index(drop=True)
        own = frame[[name for name in frame if name in table.columns]] if rows is None else table.iloc[rows]
        self.own = own.reset_index(drop=True)
        self.recogniser = Recogniser(self.own)
        self.outside = np.full(len(table), rows is not None)  # the rows that the fit was not given
        if rows is not None:
            self.outside[rows] = False

    def request(self) -> Request:
        stated = self.stated
        left, family = self._outcome()
        known = {source: self._factor(source) for term in stated.terms for source in term}
        products = (dict.fromkeys(filter(None, map(known.get, term))) for term in stated.terms)
        terms = list(dict.fromkeys(":".join(factors) for factors in products if factors))
        if terms and (subgroup := self._subgroup(left)):
            terms = [f"({' + '.join(terms)}) * {subgroup}"]
        if stated.offset and (offset := self._factor(stated.offset)):
            # It is known only up to a scale, and the imputation gives an offset a coefficient anyway.
            terms.append(offset if family == "multinomial" else f"offset({offset})")
        if strata := [text for source in stated.strata if (text := self._labels(source))]:
            terms.append(f"strata({', '.join(strata)})")
        group = self._group()
        if group and not {group, f"C({group})"} & set(known.values()):
            terms.append(f"(1 | {group})")
        remarks = (_SLOPES,) if stated.slopes else ()
        return Request(f"{left} ~ {' + '.join(terms) or 1}", family, True, remarks=remarks)

    def _outcome(self) -> tuple[str, str | None]:
        """The left side, and the family where that does not decide it."""
        stated = self.stated
        if stated.family == "cox":
            return self._survival(), None
        left, family = self._factor(stated.outcome[0], outcome=True), stated.family
        value = self._evaluate(left)
        if value is None:
            raise _Unknown(stated.outcome[0])
        numbers = value.codes if isinstance(value, Coded) else value[np.isfinite(value)]
        if len(np.unique(numbers)) == 2:
            return left, "linear" if family == "linear" and not isinstance(value, Coded) else None
        if family in ("multinomial", "ordinal"):
            return left, family
        if isinstance(value, Coded):
            return left, None
        if family == "poisson" and numbers.min() >= 0:
            return left, family
        return f"log({left})" if stated.log_link and numbers.min() > 0 else left, None

    def _survival(self) -> str:
        sources = list(self.stated.outcome)
        last = None if self.stated.all_events else sources.pop()
        *entry, time = (self._factor(source, outcome=True) for source in sources)
        # Each time is known only up to its scale, so an entry counts only if it shares the other's.
        entry = [text for text in entry if text and np.asarray(self._evaluate(f"I({text} < {time})")).all()]
        event = (last and self._event(last)) or f"I({time} == {time})"
        return f"Surv({', '.join([*entry, time, event])})"

    def _event(self, source: str) -> str:
        """The column and value that mark an event, even if the function censors some; empty if all are."""
        values = self.frame[source] if source in self.frame else self.stated.values[source].iloc[:, 0]
        events = self.own.loc[values.index[values.to_numpy(bool)]]
        if len(events) == len(values):
            return ""
        alike = [name for name in self.own if events[name].astype(str).nunique() == 1]
        marks = [name for name in alike if self.own[name].astype(str).nunique() != 1]
        name = source if source in marks else self.recogniser.same_groups(values)
        if name is None and (steps := self.recogniser.steps(values)):
            return steps
        if name is None and len(marks) != 1:
            raise _Unknown(source)
        name = marks[0] if name is None else name
        level = events[name].tolist()[0]
        plain = level == 1 and self.table[name].isin([0, 1]).all()
        return quoted(name) if plain else f"{quoted(name)} == {level!r}"

    def _factor(self, source: str, outcome: bool = False) -> str:
        """A factor in the table's columns; empty if it is constant."""
        node, columns = self._parse(source)
        if node is not None and (name := _bare(node)) is not None:
            text = self._column(columns[name])
            plain = any(quoted(name) == text and not levels_of(self.table[name]) for name in self.table)
            text = f"C({text})" if plain and isinstance(node, ast.Call) and not outcome else text
            return text if not text or self._usable(text, outcome) else self._loosely(text, source, outcome)
        if node is not None and all(self._column(name) == quoted(name) for name in columns.values()):
            text = ast.unparse(node) if isinstance(node, ast.Call) else f"I({ast.unparse(node)})"
            text = re.sub(r"\b_v\d+_\b", lambda slot: quoted(columns[slot[0]]), text)
            if self._usable(text, outcome):
                return text
        if (values := self._values(source)) is not None:
            if values.nunique() < 2:
                return ""
            if (found := self.recogniser.expression(values)) and self._usable(found, outcome):
                return found
        return self._loosely(" ".join(map(self._column, columns.values())), source, outcome)

    def _usable(self, text: str, outcome: bool) -> bool:
        value = self._evaluate(text)
        return value is not None and (not outcome or isinstance(value, Coded) or value.ndim == 1)

    def _loosely(self, text: str, source: str, outcome: bool) -> str:
        """A stand-in for an unknown function of the columns in `text`: any smooth curve of each."""
        names = self._read(text)
        if not 0 < len(names) <= (1 if outcome else 2):
            raise _Unknown(source)
        curves = []
        for name in names:
            column, label = self.table[name], quoted(name)
            if outcome or levels_of(column) or column.nunique() <= 2:
                curves.append(label)
            else:
                curves.append(f"C({label})" if column.nunique() <= _FEW_LEVELS else f"cr({label}, df=6)")
        return curves[0] if len(curves) == 1 else f"({' * '.join(curves)})"

    def _parse(self, source: str) -> tuple[ast.expr | None, dict[str, Hashable]]:
        """A factor with `_v0_` and so on for the columns that it reads, and those columns."""
        names = [*self.frame.columns, *(self.table.columns if self.stated.moments is not None else ())]
        columns: dict[str, Hashable] = {}

        def slot(name: Hashable) -> str:
            key = next((key for key, known in columns.items() if known == name), f"_v{len(columns)}_")
            columns[key] = name
            return key

        lone = self.stated.moments is not None and not re.search(r"\w\(.*\)| [-+*/] ", str(source))
        if source in names or lone:
            return ast.Name(slot(source)), columns
        spelt = re.sub(r"""`([^`]+)`|\bQ\(\s*(["'])(.*?)\2\s*\)""", lambda m: slot(m[1] or m[3]), source)
        try:
            tree = ast.parse(spelt.strip(), mode="eval").body
        except SyntaxError:
            return None, {}
        called = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
        for node in ast.walk(tree):
            if isinstance(node, ast.Call) and function_name(node) == "C":
                node.args, node.keywords = node.args[:1], []  # a contrast changes no fitted value
            elif isinstance(node, ast.Name) and node not in called and node.id in names:
                node.id = slot(node.id)
        return tree, columns

    def _column(self, name: Hashable) -> str:
        """A column that the fit was given, in the table's columns."""
        if name not in self.frame:
            return self._unseen(name)
        values = self.frame[name]
        if name in self.own and _same(values, self.own[name]).all():
            labelled = levels_of(values) and not levels_of(self.table[name]) and values.nunique() > 2
            return f"C({quoted(name)})" if labelled else quoted(name)
        if values.nunique() < 2:
            return ""
        if found := self.recogniser.expression(values):
            return found
        if name not in self.table:
            raise _Unknown(str(name))
        return quoted(name)  # clipped or rounded, say

    def _unseen(self, name: Hashable) -> str:
        """A column of which the fit keeps the name, and perhaps the moments."""
        moments = (self.stated.moments or {}).get(str(name))
        own = self.own.get(name)
        if own is not None and (
            not moments or levels_of(own) or np.isclose(floats_of(own).mean(), moments[0])
        ):
            return quoted(name)
        if name not in self.table:
            for column in self.table:
                if str(name).startswith(f"{column}_"):
                    values = self.table[column]
                    if str(name).removeprefix(f"{column}_") in map(str, values.unique()):  # a dummy
                        return quoted(column) if levels_of(values) else f"C({quoted(column)})"
        if moments and self.rows is not None and (found := self.recogniser.with_moments(*moments)):
            return found
        if name in self.table:
            return quoted(name)
        # A standardised column has lost its moments, but its name mostly shows where it came from.
        named = [column for column in self.table if f"_{column}_" in f"_{name}_"]
        if len(named) == 1 and moments and np.allclose(moments, (0, 1), atol=0.02):
            return quoted(named[0])
        raise _Unknown(str(name))

    def _values(self, source: str) -> pd.Series | None:
        """What the fit computed for a factor, if that is one column or a set of dummies."""
        part = self.stated.values.get(source)
        if part is None or not part.shape[1]:
            return None
        if part.shape[1] == 1:
            return part.iloc[:, 0].reindex(self.frame.index)
        if not part.isin([-1, 0, 1]).all(axis=None):
            return None
        codes = np.unique(part.to_numpy(), axis=0, return_inverse=True)[1].ravel()
        return pd.Series(codes, part.index, "category").reindex(self.frame.index)

    def _labels(self, source: str) -> str:
        values = self._values(source)
        if values is None:
            return self._column(source)
        if found := self.recogniser.expression(values.astype("category")):
            return found[2:-1] if found.startswith("C(") else found
        raise _Unknown(source)

    def _group(self) -> str | None:
        source = self.stated.group
        if source is None:
            return None
        values = self._values(source)
        if values is not None and values.dropna().is_unique:
            return None
        name = source if values is None else self.recogniser.same_groups(values)
        if name not in self.table:
            raise _Unknown(source)
        return None if self.table[name].is_unique else quoted(name)

    def _subgroup(self, left: str) -> str | None:
        """What picks the fit's rows. Terms may differ outside them, and must not be borrowed from there."""
        if min(self.outside.sum(), (~self.outside).sum()) < _LEAST_SUBGROUP:
            return None
        others = Recogniser(self.table.drop(columns=self._read(left)))
        found = others.steps(pd.Series(~self.outside))
        if found is None or self._evaluate(found) is None:
            return None
        column = self.table[self._read(found)[0]]
        few = column.nunique() <= (_FEW_LEVELS if levels_of(column) else 2)
        return quoted(column.name) if few else found

    def _read(self, text: str) -> list[Hashable]:
        slots = re.findall(r"\b_c(\d+)_\b", mask(text, list(self.table.columns)))
        return [self.table.columns[int(slot)] for slot in dict.fromkeys(slots)]

    def _evaluate(self, text: str) -> np.ndarray | Coded | None:
        """None unless a formula can compute this, in the rows outside the fit too."""
        names = list(self.table.columns)
        try:
            expression = Expression(ast.parse(mask(text, names), mode="eval").body, names)
            known = self.table[list(expression.columns)].notna().all(axis=1).to_numpy()
            values = {name: _computable(self.table[name][known]) for name in expression.columns}
            with np.errstate(all="ignore"):
                value = expression.evaluate(values, {})
        except (ValueError, SyntaxError):
            return None
        return value if isinstance(value, Coded) or np.isfinite(value[self.outside[known]]).all() else None


def _bare(node: ast.expr) -> str | None:
    """The column in `x` or `C(x)`."""
    if isinstance(node, ast.Call) and function_name(node) == "C" and node.args:
        node = node.args[0]
    return node.id if isinstance(node, ast.Name) and re.fullmatch(r"_v\d+_", node.id) else None


def _computable(column: pd.Series) -> np.ndarray | Coded:
    levels = levels_of(column)
    if levels is None:
        return floats_of(column)
    return Coded(codes_of(column, levels), levels, bool(getattr(column.dtype, "ordered", False)))
