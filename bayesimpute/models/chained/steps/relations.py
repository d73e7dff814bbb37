"""What found relations ask of a field's gaps: limits, a factor, and a settler for what follows."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bayesimpute.models.chained.links import Layout, LeftOut, Links
from bayesimpute.models.chained.state import State
from bayesimpute.models.chained.steps.conditional import LAST_RESORT, Factor
from bayesimpute.relations.forms import Order
from bayesimpute.relations.quantities import Interval, coded, coded_limits, narrowed, quantities

_SLACK = 1e-6  # standard deviations


class Sheet(dict[int, np.ndarray]):
    """Quantities by field, read when they are first asked for."""

    def __init__(self, read: Callable[[int], np.ndarray]) -> None:
        self.read = read

    def __missing__(self, j: int) -> np.ndarray:
        return self.setdefault(j, self.read(j))

    def having(self, j: int, values: np.ndarray) -> "Sheet":
        other = Sheet(self.__getitem__)
        other[j] = values
        return other


class Course:
    """All that hangs on field j's gaps in one table.

    Attributes
    ----------
    reached : dict
        Field j and those that follow from it, each with a mask of j's gaps where it does.
    fences : list
        Each order or lookup on a reached field, with the mask in which it reads no other reached field.
    returns : list
        Each move's way back to an input, last first, with the mask in which that is its only reached input.
    """

    def __init__(self, layout: Layout, j: int) -> None:
        links, table = layout.links, layout.table
        self.j, self.fields, self.rows, self.moves = j, table.fields, table.gap_rows[j], layout.after(j)
        self.known = Sheet(partial(_known, layout, self.rows))
        self.places = [np.searchsorted(table.gap_rows[k], self.rows[at]) for k, _, at in self.moves]
        self.certain = ~np.isnan(known := layout.known[j][self.rows])
        self.given, self.reached = known[self.certain], {j: ~self.certain}
        for k, _, at in self.moves:
            self.reached[k] = at | self.reached.get(k, False)
        self.rooms = {k: links.room(k, computed=k != j) for k in self.reached}
        self.loose = [one for one in links.relations if not one.exact and self.reached.keys() & one.fields]
        self.loose = [one for one in self.loose if not (one in links.leading and one.fields[0] == j)]
        self.fences = [
            (k, one, at) for one in self.loose for k in one.fields if (at := self._alone(k, one.fields)).any()
        ]
        self.returns = [
            (k, m, one, own)
            for k, one, at in reversed(self.moves)
            for m in one.fields
            if j != k != m
            and one.direction(m, k)
            and (own := at & self._alone(m, set(one.fields) - {k})).any()
        ]

    def limits(self, state: State) -> Interval:
        """Where each gap may lie for its followers to be possible, and for orders and bands to hold."""
        sheet, ones = _present(state, self.rows), np.ones(len(self.certain))
        spans = {k: (low * ones, high * ones) for k, (low, high) in self.rooms.items()}
        for values in (self.known, sheet):  # where they disagree, an observed cell outranks a fill
            for k, relation, at in self.fences:
                if interval := relation.interval(k, values):
                    spans[k] = narrowed(spans[k], _only(at, *interval))
        for k, m, relation, at in self.returns:
            ends = [relation.solve(m, sheet.having(k, end)) for end in spans[k]]
            spans[m] = narrowed(spans[m], _only(at, *ends[:: relation.direction(m, k)]))
        return spans[self.j]

    def tried(self, state: State, rows: np.ndarray, candidates: np.ndarray) -> tuple[Sheet, np.ndarray]:
        """The quantities [gap, candidate] that would follow, and how badly each defies the relations."""
        sheet, at, faults = (
            _present(state, rows[:, None]),
            np.searchsorted(self.rows, rows),
            np.zeros(candidates.shape),
        )
        sheet[self.j] = quantities(self.fields[self.j], candidates)
        for k, relation, marks in self.moves:
            if not (marks := marks[at, None]).any():
                continue
            field, (low, high), found = self.fields[k], self.rooms[k], relation.solve(k, sheet)
            own = marks & ~np.isnan(found)
            beyond = (
                np.where(own & (k != self.j), np.fmax(np.fmax(low - found, found - high), 0), 0) / field.scale
            )
            faults += (beyond > _SLACK) * (1 + np.minimum(beyond, 1))
            found = np.minimum(np.maximum(found, low), high)
            if field.levelled or field.whole:
                found = quantities(field, coded(field, found))
            sheet[k] = np.where(own, found, sheet[k])
        for relation in self.loose:
            faults += relation.broken(sheet)
        return sheet, faults

    def irregular(self) -> bool:
        """Whether `limits` cannot say all that the relations ask of some gap."""
        for k, relation, at in self.moves:
            if k != self.j and relation.exact:
                back = sum(own for m, _, one, own in self.returns if (m, one) == (k, relation))
                zeros = relation.curved and k != relation.fields[0] and self.known[relation.fields[0]] == 0
                if (at & (zeros | (back == 0))).any():
                    return True
        shared = (sum(self.reached.get(k, 0) for k in one.fields) for one in self.loose if not one.solvable)
        unfenced = (one for one in self.loose if one.fields[1] in self.reached and not one.convex)
        return any(np.any(count > 1) for count in shared) or any(unfenced)

    def _alone(self, k: int, fields: Any) -> np.ndarray:
        others = [self.reached[m] for m in fields if m != k and m in self.reached]
        return self.reached.get(k, False) & ~np.any([np.zeros(len(self.certain), bool), *others], axis=0)


class Agreement(Factor):
    """Whether a value of field j leaves what follows from it possible, and the orders and lookups whole."""

    def __init__(self, j: int) -> None:
        self.j = j

    def log_weights(self, state: State, rows: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        return LAST_RESORT * _tried(state, self.j, rows, candidates)[1]


def following(state: State, j: int, k: int, rows: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Field k's coded values [row, candidate] under each candidate for field j."""
    found = coded(state.table.fields[k], _tried(state, j, rows, candidates)[0][k])
    return np.broadcast_to(found, candidates.shape)


def limits(j: int, state: State) -> np.ndarray:
    """[(low, high), gap], coded."""
    with np.errstate(all="ignore"):
        return coded_limits(state.table.fields[j], _course(state, j).limits(state))


def order_limits(j: int, orders: list[Order], state: State) -> np.ndarray:
    """[(low, high), row]: what the orders on field j allow it in every row of the fitted table."""
    sheet, span = Sheet(state.quantities), (np.array(-np.inf), np.array(np.inf))
    for order in orders:
        span = narrowed(span, order.interval(j, sheet))
    return coded_limits(state.table.fields[j], span)


def follow(j: int, state: State, before: np.ndarray) -> None:
    """Settle field j's gaps that a relation gives, and the gaps of other fields that follow from them."""
    course, links = _course(state, j), state.structure.links
    if len(course.given):
        state.settle(j, course.certain, course.given)
    state.forget(j)
    for (k, relation, at), places in zip(course.moves, course.places, strict=True):
        if j in links.derived and k != j:  # what it was computed from has seen to those
            continue
        with np.errstate(all="ignore"):
            found = relation.solve(k, _present(state, course.rows[at]))
        if not (finite := np.isfinite(found)).all():
            solved = ~np.isnan(found)
            found, places = np.where(finite, found, np.clip(found, *links.seen[k]))[solved], places[solved]
        low, high = course.rooms[k]
        values = coded(state.table.fields[k], np.minimum(np.maximum(found, low), high))
        state.settle(k, places, values)
        state.put(k, values, places)


def owned(j: int, equation: int, state: State) -> np.ndarray:
    """The gaps that one of field j's equations draws: its main one, a side, or a spare side."""

    def owners() -> np.ndarray:
        return state.layout.owners(j, equations(state.structure.links, j, spare=not state.fitted))

    return state.remember(("owners", j), owners) == equation


def equations(links: Links, j: int, spare: bool) -> list[LeftOut]:
    return [links.left_out(j), *links.sides(j), *(links.spare_sides(j) if spare else ())]


def follow_guesses(layout: Layout, guesses: np.ndarray) -> None:
    """Make the best guesses of computed gaps follow from those of the drawn ones."""
    table = layout.table
    smooth = {j: table.frame.dtypes.iloc[table.fields[j].position].kind == "f" for j in layout.known}

    def read(j: int) -> np.ndarray:
        values = table.values[j].copy()
        values[table.gap_rows[j]] = guesses[table.span(j)]
        return quantities(table.fields[j], values, rounded=not smooth[j])

    for j, relation, at in layout.moves:
        field, own = table.fields[j], guesses[table.span(j)]
        with np.errstate(all="ignore"):
            found = relation.solve(j, Sheet(read))[table.gap_rows[j]]
        at = at[table.gap_rows[j]] & np.isfinite(found)
        own[at] = coded(field, found[at], rounded=not smooth[j] or (field.levelled and not field.averaged))


def _present(state: State, rows: np.ndarray) -> Sheet:
    return Sheet(lambda k: state.quantities(k)[rows])


def _known(layout: Layout, rows: np.ndarray, j: int) -> np.ndarray:
    return quantities(layout.table.fields[j], layout.known[j][rows])


def _course(state: State, j: int) -> Course:
    return state.remember(("course", j), partial(Course, state.layout, j))


def _tried(state: State, j: int, rows: np.ndarray, candidates: np.ndarray) -> tuple[Sheet, np.ndarray]:
    with np.errstate(all="ignore"):
        return _course(state, j).tried(state, rows, candidates)


def _only(at: np.ndarray, low: np.ndarray, high: np.ndarray) -> Interval:
    """Open where `at` is false, and where an end is not finite."""
    return np.where(at & np.isfinite(low), low, np.nan), np.where(at & np.isfinite(high), high, np.nan)
