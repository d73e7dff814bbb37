"""Multiplying out the right side of a formula, within limits that are checked as it grows."""

from collections.abc import Iterable
from itertools import product
from typing import Any

import formulaic
from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver
from formulaic.parser.types import Operator, OrderedSet

MOST_FACTORS, MOST_PRODUCTS = 8, 1000


def expand(right: str) -> list[list[str]]:
    """The terms, each a list of factors, lowest degree first."""
    parser = DefaultFormulaParser(operator_resolver=_Limited())
    terms = _within_limits(formulaic.Formula(right, _parser=parser))
    return [[factor.expr for factor in term.factors] for term in terms]


class TooLarge(Exception):
    """The formula passes a limit, which `args[0]` states."""


def _within_limits(terms: Iterable[Any]) -> Any:
    found: dict[Any, None] = {}
    products = 0
    for term in terms:
        if len(term.factors) > MOST_FACTORS:
            raise TooLarge(f"has a product of more than {MOST_FACTORS} factors")
        products += len(term.factors) > 1 and term not in found
        if products > MOST_PRODUCTS:
            raise TooLarge(f"multiplies out to more than {MOST_PRODUCTS:,} product terms")
        found[term] = None
    return OrderedSet(found)


def _interact(left: Any, right: Any) -> Any:
    return _within_limits(a * b for a, b in product(left, right))


def _cross(left: Any, right: Any) -> Any:
    return _within_limits([*left, *right, *_interact(left, right)])


def _power(terms: Any, exponent: Any) -> Any:
    text = " + ".join(map(str, exponent))
    if not text.isdecimal() or not int(text):
        raise SyntaxError("The right-hand argument of `**` must be a positive integer.")
    result = terms
    for _ in range(min(int(text), len(terms)) - 1):
        before, result = result, _interact(result, terms)
        if len(result) == len(before):
            break
    return result


class _Limited(DefaultOperatorResolver):
    """formulaic's own operators list every product first, which for `(a + b + c)**30` never ends."""

    @property
    def operators(self) -> list[Any]:
        own = {":": _interact, "*": _cross, "**": _power}
        operators = list(super().operators)
        for i, usual in enumerate(operators):
            if usual.symbol in own:
                binding = {"precedence": usual.precedence, "associativity": usual.associativity}
                operators[i] = Operator(usual.symbol, arity=2, to_terms=own[usual.symbol], **binding)
        return operators
