"""Expressions in formulas and rules, interpreted from a fixed list of operations. No text is run as code."""

import ast
import operator
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from difflib import get_close_matches
from functools import reduce
from keyword import iskeyword
from typing import Any, NamedTuple

import numpy as np

from bayesimpute.formula.bases import LEARNERS, Basis

_PLAIN: dict[str, tuple[Callable[..., Any], int]] = {
    **{f.__name__: (f, 1) for f in (np.log, np.log2, np.log10, np.log1p, np.exp, np.expm1, np.sqrt)},
    **{f.__name__: (f, 1) for f in (np.square, np.sin, np.cos, np.tanh, np.floor, np.ceil)},
    "abs": (np.abs, 1),
    **dict.fromkeys(["minimum", "pmin"], (np.minimum, 2)),
    **dict.fromkeys(["maximum", "pmax"], (np.maximum, 2)),
    **dict.fromkeys(["where", "ifelse"], (np.where, 3)),
    "power": (np.power, 2),
    "clip": (np.clip, 3),
}
_FACTORS = ("C", "factor", "as.factor")
_LINEAR = ("I", "center", "scale", "standardize", *_FACTORS)
_TREATMENTS = ("Treatment", "contr.treatment")
FUNCTIONS = (*_PLAIN, *LEARNERS, "I", "cut", *_FACTORS, *_TREATMENTS)
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: operator.pow,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Not: np.logical_not,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_SYNTAX = (ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.In, ast.NotIn, *_OPERATORS)
_SYNTAX += (ast.Name, ast.Load, ast.Constant, ast.List, ast.Tuple, ast.Call, ast.keyword)
_TOKEN = re.compile(
    r"""Q\(\s*(?P<quote>["'])(?P<quoted>.*?)(?P=quote)\s*\) | `(?P<ticked>[^`]+)` | "[^"]*" | '[^']*'
    | (?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?!\w) | (?P<word>\w[\w.]*)(?P<call>\s*(?:\(|=(?!=)))? | [\^&|.]""",
    re.VERBOSE,
)
_SPELLINGS = {"^": "**", "&": " and ", "|": " or ", "TRUE": "True", "FALSE": "False"}
_KEYWORDS = ("and", "or", "not", "in", "True", "False")
_SLOT = re.compile(r"\b_c(\d+)_\b")


class Coded(NamedTuple):
    """A categorical column: positions in `levels`."""

    codes: np.ndarray
    levels: tuple[Any, ...]
    ordered: bool = False


def mask(text: str, columns: Sequence[Hashable]) -> str:
    """Put `_c7_` for the name of column 7, so that any name parses, and give `^ & |` R's meaning."""
    slots = {str(column): f"_c{i}_" for i, column in enumerate(columns)}

    def replace(token: re.Match[str]) -> str:
        word = token["word"]
        if word in _KEYWORDS and (token["call"] or word not in slots):
            return token[0]
        if token["call"]:
            return token[0] if word != "as.factor" else "factor("
        if token[0] in _SPELLINGS:
            return _SPELLINGS[token[0]]
        if token[0] == ".":
            return "_rest_"
        name = token["quoted"] or token["ticked"] or word
        if name is None:
            return token[0]
        if name not in slots:
            close = get_close_matches(name, slots, 1, 0.5)
            raise ValueError(
                f"The table has no column {name!r}."
                + (f" Did you mean {close[0]!r}?" if close else "")
                + " Put names that hold spaces or signs between backticks, as in `wt (kg)`."
            )
        return slots[name]

    return _TOKEN.sub(replace, text)


def quoted(name: Hashable) -> str:
    """A column's name as a formula writes it."""
    text = str(name)
    return text if text.isidentifier() and not iskeyword(text) else f"`{text}`"


def unmask(text: str, columns: Sequence[Hashable]) -> str:
    return _SLOT.sub(lambda slot: str(columns[int(slot[1])]), text)


def function_name(node: ast.AST) -> str | None:
    """The name that a call calls, less any `np.`; None for other nodes."""
    if not isinstance(node, ast.Call):
        return None
    return re.sub(r"^(np|numpy)\.", "", ast.unparse(node.func))


def numbers(value: Any) -> np.ndarray:
    """A value as floats. Levels count only if they are numbers or truth values."""
    if isinstance(value, Coded):
        if not all(isinstance(level, int | float) for level in value.levels):
            raise ValueError(f"it needs numbers, and has levels such as {value.levels[0]!r}")
        return np.array(value.levels, float)[value.codes]
    return np.asarray(value, float)


def coded(value: Any) -> Coded:
    """A value as a categorical, with its distinct numbers for levels."""
    if isinstance(value, Coded):
        return value
    if value.dtype == bool:
        return Coded(value.astype(np.intp), (False, True))
    levels, codes = np.unique(value, return_inverse=True)
    return Coded(codes, tuple(int(v) if v.is_integer() else v for v in levels.tolist()))


def _position(value: Coded, level: Any) -> int:
    if level not in value.levels:
        raise ValueError(f"{level!r} is not among the levels {list(value.levels)}")
    return value.levels.index(level)


def _compare(op: ast.cmpop, left: Any, right: Any) -> np.ndarray:
    if isinstance(op, ast.In | ast.NotIn):
        found = reduce(np.logical_or, (_compare(ast.Eq(), left, item) for item in right))
        return found if isinstance(op, ast.In) else ~found
    test, equality = _OPERATORS[type(op)], isinstance(op, ast.Eq | ast.NotEq)
    if isinstance(left, Coded) and isinstance(right, Coded) and equality:
        return test(*(np.array(side.levels, object)[side.codes] for side in (left, right)))
    for side, level, sign in ((left, right, 1), (right, left, -1)):
        if isinstance(side, Coded) and isinstance(level, str):
            if not (equality or side.ordered):
                raise ValueError("its levels have no order; use == or `in [...]`")
            return test(sign * side.codes, sign * _position(side, level))
    left, right = numbers(left), numbers(right)
    if np.isnan(left).any() or np.isnan(right).any():
        raise ValueError("it compares values outside a function's domain; compare the column itself")
    return test(left, right)


class OutsideBreaks(ValueError):
    """`cut` met values beyond its first or last break."""

    outside: np.ndarray


def _cut(x: Any, breaks: Sequence[float], right: bool = True) -> Coded:
    x, edges = numbers(x), np.sort(np.array(breaks, float))
    if not (inside := (x >= edges[0]) & (x <= edges[-1])).all():
        error = OutsideBreaks(f"values from {x.min():g} to {x.max():g} lie outside the breaks; widen them")
        error.outside = ~inside
        raise error
    shape = "({:g}, {:g}]" if right else "[{:g}, {:g})"
    levels = tuple(shape.format(*pair) for pair in zip(edges[:-1], edges[1:], strict=True))
    return Coded(np.searchsorted(edges[1:-1], x, side="left" if right else "right"), levels, True)


def _choose(condition: np.ndarray, *options: Any) -> Coded:
    """`where` between labels."""
    yes, no = (Coded(np.zeros(1, np.intp), (x,)) if isinstance(x, str) else x for x in options)
    levels = tuple(dict.fromkeys([*no.levels, *yes.levels]))
    places = np.array([levels.index(level) for level in yes.levels])
    return Coded(np.where(condition, places[yes.codes], no.codes), levels)


def _factor(x: Any, contrast: Any = None, *, ref: Any = None, levels: Sequence[Any] = ()) -> Coded:
    """`C(x)`, with the reference level, or all the levels, moved to the front."""
    value = coded(x)
    first = [level for level in (contrast, ref) if level is not None] + list(levels)
    if not first:
        return value
    # A few rows, as in a prediction, need not hold the reference level of a numeric column.
    front = [_position(value, level) for level in first if isinstance(x, Coded) or level in value.levels]
    order = list(dict.fromkeys([*front, *range(len(value.levels))]))
    return Coded(np.argsort(order)[value.codes], tuple(value.levels[i] for i in order), value.ordered)


class Expression:
    """One factor of a formula, such as `age`, `log(bili)` or `C(stage, ref=2)`.

    Attributes
    ----------
    label : str
        How it is written in the names of terms.
    columns : tuple
        The columns that it reads.
    nonlinear : bool
        False for a bare column and for one that is only centred, scaled or declared categorical.
    """

    def __init__(
        self, node: ast.expr, columns: Sequence[Hashable], functions: Sequence[str] = FUNCTIONS
    ) -> None:
        self.node, self._functions = node, functions
        self.label = unmask(ast.unparse(node), columns)
        self._slots: dict[str, Hashable] = {}
        self._calls: dict[ast.AST, str] = {}
        self._check(node, columns)
        self.columns = tuple(self._slots.values())
        self.nonlinear = not self._is_linear(node)

    def __repr__(self) -> str:
        return f"Expression({self.label!r})"

    def _check(self, node: ast.AST, columns: Sequence[Hashable]) -> None:
        name = function_name(node)
        if name is not None and name not in self._functions:
            raise ValueError(
                f"{self.label}: a formula cannot call {unmask(name, columns)!r}. It can call "
                f"{', '.join(self._functions)}."
                + (" For anything else, pool a function." if self._functions == FUNCTIONS else "")
            )
        slot = _SLOT.fullmatch(node.id) if isinstance(node, ast.Name) else None
        if not isinstance(node, _SYNTAX) or (isinstance(node, ast.Name) and not slot):
            raise ValueError(
                f"{self.label}: a formula holds only columns, arithmetic, comparisons and listed functions."
            )
        if slot:
            self._slots[slot[0]] = columns[int(slot[1])]
        if name:
            self._calls[node] = name
        for child in ast.iter_child_nodes(node):
            if child is not getattr(node, "func", None):
                self._check(child, columns)

    def _is_linear(self, node: ast.AST) -> bool:
        match node:
            case ast.Name() | ast.Constant():
                return True
            case ast.Call(args=[first, *_]):
                return self._calls[node] in _LINEAR and self._is_linear(first)
            case ast.UnaryOp(ast.USub() | ast.UAdd(), inner) | ast.BinOp(ast.Constant(), ast.Mult(), inner):
                return self._is_linear(inner)
            case ast.BinOp(left, ast.Add() | ast.Sub(), right):
                return self._is_linear(left) and self._is_linear(right)
            case ast.BinOp(inner, ast.Mult() | ast.Div(), ast.Constant()):
                return self._is_linear(inner)
        return False

    def evaluate(self, values: Mapping[Hashable, Any], learnt: dict[ast.AST, Basis]) -> Any:
        """An array or a `Coded`. Centres and knots come from `learnt`, and are put there on first use."""
        try:
            value = self._value(self.node, values, learnt)
        except (ValueError, TypeError, AttributeError) as error:
            message = f"Cannot compute {self.label}: {str(error).rstrip('.')}."
            if isinstance(error, OutsideBreaks):
                error.args = (message,)
                raise
            raise ValueError(message) from None
        if not isinstance(value, np.ndarray | Coded):
            raise ValueError(f"{self.label} must give one value for each row.")
        return value

    def _value(self, node: ast.AST, values: Mapping[Hashable, Any], learnt: dict[ast.AST, Basis]) -> Any:
        if isinstance(node, ast.Name):
            return values[self._slots[node.id]]

        def of(child: ast.AST) -> Any:
            return self._value(child, values, learnt)

        match node:
            case ast.Constant(value):
                return value
            case ast.BinOp(left, op, right):
                return _OPERATORS[type(op)](numbers(of(left)), numbers(of(right)))
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
                return -number
            case ast.UnaryOp(sign, operand):
                return _OPERATORS[type(sign)](numbers(of(operand)))
            case ast.BoolOp(logic, operands):
                return reduce(_OPERATORS[type(logic)], (numbers(of(operand)) for operand in operands))
            case ast.Compare(left, ops, others):
                sides = [of(side) for side in (left, *others)]
                return reduce(np.logical_and, map(_compare, ops, sides, sides[1:]))
            case ast.List(items) | ast.Tuple(items):
                return [of(item) for item in items]
        assert isinstance(node, ast.Call)
        name = self._calls[node]
        args, options = [of(arg) for arg in node.args], {str(k.arg): of(k.value) for k in node.keywords}
        if name in _FACTORS:
            return _factor(*args, **options)
        if name == "cut":
            return _cut(*args, **options)
        if name in LEARNERS and args:
            x = numbers(args[0])
            if node not in learnt:
                if not np.isfinite(x).all():
                    raise ValueError("some of its values are not finite")
                learnt[node] = LEARNERS[name](x, *args[1:], **options)
            return learnt[node](x)
        if name in _TREATMENTS:
            return next(iter([*args, *options.values()]), None)
        function, count = _PLAIN.get(name, (None, 1))
        if len(args) != count or options:
            raise ValueError(f"{name} takes {count} unnamed argument(s)")
        if function is np.where and all(isinstance(arg, str | Coded) for arg in args[1:]):
            return _choose(numbers(args[0]), *args[1:])
        return args[0] if function is None else function(*map(numbers, args))
