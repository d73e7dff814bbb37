"""Reading a model formula: its outcome, its terms, and the columns that each reads.

`Formula.parse` needs only the names of the columns. `bayesimpute.formula.design.Design` then fixes the
levels, knots and family from one table, and evaluates the model matrix from arrays.
"""

import ast
import re
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

from bayesimpute.formula.expressions import Expression, function_name, mask, unmask

_RANDOM_INTERCEPT = re.compile(r"\(\s*1\s+or\s+(_c\d+_)\s*\)")
_WIDEST_BASIS = 100
_LINKS = {"linear": "identity", "logistic": "logit", "poisson": "log"}
_FAMILIES = {
    "linear": ("gaussian", "normal", "ols", "lm"),
    "logistic": ("binomial", "logit", "bernoulli", "binary"),
    "firth": (),
    "poisson": ("count",),
    "multinomial": ("mnlogit", "multinom", "nominal", "categorical", "softmax"),
    "ordinal": ("ordered", "polr", "cumulative"),
    "cox": ("coxph", "survival", "phreg"),
}


def family_name(family: object) -> str:
    """The name used here for a family in any usual spelling, or for a statsmodels family."""
    word = family if isinstance(family, str) else getattr(family, "__name__", type(family).__name__)
    link = type(getattr(family, "link", None)).__name__.lower()
    linkless = isinstance(family, str | type) or link == "nonetype"
    for name, spellings in _FAMILIES.items():
        if word.lower() in (name, *spellings) and (linkless or link == _LINKS.get(name)):
            return name
    raise ValueError(
        f"Unknown family or link {family!r}. Choose from {', '.join(_FAMILIES)}, "
        "or pool a function that fits the model."
    )


def _read(expressions: Iterable[Expression]) -> tuple[Hashable, ...]:
    return tuple(dict.fromkeys(column for expression in expressions for column in expression.columns))


@dataclass(frozen=True)
class Term:
    """A product of factors on the right of a formula. One term may give several coefficients."""

    factors: tuple[Expression, ...]

    @property
    def label(self) -> str:
        return ":".join(factor.label for factor in self.factors)

    @property
    def columns(self) -> tuple[Hashable, ...]:
        """The columns that the term reads."""
        return _read(self.factors)

    @property
    def product(self) -> bool:
        """Whether it is an interaction, written with `:` or `*`."""
        return len(self.factors) > 1

    @property
    def nonlinear(self) -> bool:
        """Whether a factor bends a column: a power, logarithm, spline, threshold, or `I(x * z)`."""
        return any(factor.nonlinear for factor in self.factors)


@dataclass(frozen=True)
class Formula:
    """A parsed model formula.

    Attributes
    ----------
    text : str
        The formula as written.
    outcome : tuple of Expression
        The left side. For `Surv(...)`: time and event, after the entry time if there is one.
    survival, intercept : bool
    terms : tuple of Term
        The right side, less the intercept, the offsets, the strata and the group.
    offsets, strata, group : tuple of Expression
        What stands in `offset(...)`, `strata(...)` and `(1 | ...)`.
    """

    text: str
    outcome: tuple[Expression, ...]
    survival: bool
    intercept: bool
    terms: tuple[Term, ...]
    offsets: tuple[Expression, ...]
    strata: tuple[Expression, ...]
    group: tuple[Expression, ...]

    @property
    def outcome_columns(self) -> tuple[Hashable, ...]:
        """The columns that the left side reads."""
        return _read(self.outcome)

    @property
    def predictor_columns(self) -> tuple[Hashable, ...]:
        """The columns that the terms and offsets read."""
        return _read([*(factor for term in self.terms for factor in term.factors), *self.offsets])

    @property
    def columns(self) -> tuple[Hashable, ...]:
        """Every column that the formula reads."""
        others = _read(self.strata + self.group)
        return tuple(dict.fromkeys(self.outcome_columns + self.predictor_columns + others))

    @classmethod
    def parse(cls, text: str, columns: Iterable[Hashable]) -> "Formula":
        """Parse `text` for a table with these columns, or raise a ValueError that says what is wrong."""
        names = list(columns)
        left, tilde, right = mask(text, names).partition("~")
        if not (left.strip() and tilde and right.strip()):
            raise ValueError(f"The formula {text!r} needs two sides, as in 'y ~ x + z'.")
        node = _python(left, names)
        survival = function_name(node) == "Surv"
        outcome = _arguments(node, names) if survival else (Expression(node, names),)
        if survival and len(outcome) not in (2, 3):
            raise ValueError("Write a survival outcome as Surv(time, event) or Surv(entry, time, event).")
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
            raise ValueError(f"A formula has one outcome. For a sum, write I({outcome[0].label}).")

        group = tuple(Expression(_python(slot, names), names) for slot in _RANDOM_INTERCEPT.findall(right))
        right = _RANDOM_INTERCEPT.sub("(_group_)", right)
        if len(group) > 1 or re.search(r"\b(or)\b", _outside_calls(right)):
            raise ValueError(
                "A formula takes one random intercept, as (1 | group). For other mixed models, pool a "
                "function that fits statsmodels' MixedLM."
            )
        used = _read(outcome + group)
        rest = " + ".join(f"_c{i}_" for i, name in enumerate(names) if name not in used)

        factors: dict[str, Expression] = {}
        special: dict[str, tuple[Expression, ...]] = {"offset": (), "strata": ()}
        terms, intercept = [], False
        for sources in _expand(right.replace("_rest_", f"({rest})"), text, names):
            nodes = [_python(source, names) for source in sources]
            if sources == ["1"]:
                intercept = True
            elif len(nodes) == 1 and (name := function_name(nodes[0])) in special:
                special[name] += _arguments(nodes[0], names)
            elif sources != ["_group_"]:
                for source, factor in zip(sources, nodes, strict=True):
                    factors.setdefault(source, Expression(factor, names))
                terms.append(Term(tuple(factors[source] for source in sources)))
        for expression in (*outcome, *factors.values(), *special["offset"], *special["strata"]):
            if not expression.columns:
                raise ValueError(f"{expression.label} reads no column. Put arithmetic inside I(...).")
            _limit_bases(expression)
        if any(term.label == outcome[0].label for term in terms) and not survival:
            raise ValueError(f"{outcome[0].label} is on both sides of the formula. Remove it from the right.")
        if special["strata"] and not survival:
            raise ValueError("strata(...) belongs in a Cox model, whose outcome is Surv(time, event).")
        return cls(
            text, outcome, survival, intercept, tuple(terms), special["offset"], special["strata"], group
        )


def _limit_bases(expression: Expression) -> None:
    calls = (node for node in ast.walk(expression.node) if isinstance(node, ast.Call))
    for call in (call for call in calls if function_name(call) in ("poly", "bs", "ns", "cr")):
        sizes = [*call.args[1:], *(keyword.value for keyword in call.keywords)]
        numbers = [size.value for size in sizes if isinstance(size, ast.Constant)]
        if any(isinstance(number, int | float) and number > _WIDEST_BASIS for number in numbers):
            raise ValueError(f"{expression.label} passes the limit of {_WIDEST_BASIS} columns. Use fewer.")


def _python(source: str, names: Sequence[Hashable]) -> ast.expr:
    try:
        return ast.parse(source.strip(), mode="eval").body
    except SyntaxError:
        raise ValueError(f"Cannot read {unmask(source.strip(), names)!r} in the formula.") from None


def _arguments(call: ast.expr, names: Sequence[Hashable]) -> tuple[Expression, ...]:
    assert isinstance(call, ast.Call)
    if call.keywords:
        raise ValueError(f"Give the arguments of {function_name(call)}(...) in order, without names.")
    return tuple(Expression(argument, names) for argument in call.args)


def _outside_calls(right: str) -> str:
    """The text without the arguments of its functions, where operators have their arithmetic meaning."""
    kept, depth = "", 0
    for token in re.findall(r"""\"[^"]*"|'[^']*'|\w\(|.""", right, re.DOTALL):
        opens_call = len(token) == 2 and token.endswith("(")
        if not depth:
            kept += token[0] if opens_call else token
        depth += opens_call or (depth > 0 and token == "(")
        depth -= depth > 0 and token == ")"
    return kept


def _expand(right: str, text: str, names: Sequence[Hashable]) -> list[list[str]]:
    """Multiply out `*`, `/` and `**` into terms, each a list of factors, lowest degree first."""
    import formulaic

    from bayesimpute.formula.expansion import TooLarge, expand

    # Formula algebra reads x^2 as x, which nobody who writes it means.
    if power := re.search(r"(\w+|\(\s*\w+\s*\))\s*\*\*\s*(\d+)", _outside_calls(right)):
        base = unmask(power[1], names).strip("() ") if "_c" in power[1] else f"{power[1]}(...)"
        raise ValueError(f"For a power, write I({base} ** {power[2]}).")
    try:
        return expand(right)
    except TooLarge as error:
        raise ValueError(
            f"The formula {text!r} {error}, which is the limit. Write the products that you need, as in "
            "a + b + c + a:b, or those of a few columns in pairs, as in (a + b + c)**2."
        ) from None
    except (formulaic.errors.FormulaicError, SyntaxError, AttributeError) as error:
        reason = unmask(str(error).splitlines()[0], names)
        raise ValueError(f"Cannot read the formula {text!r}: {reason}") from None
