"""Growing, pruning and reading a C4.5 tree on coded arrays. Rows with gaps are split into fractions."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from scipy.special import betaincinv

from bayesimpute.classic.c45_splits import TIE, Training, score_splits
from bayesimpute.numerics.chimerge import midpoints

GAP = -1  # the branch of a missing value


@dataclass
class Node:
    """A node of a flat list, in which children come after their parent."""

    counts: np.ndarray  # the weight of each class
    column: int = -1
    threshold: float | None = None  # None for a nominal column, which has a branch per level
    children: dict[int, int] = field(default_factory=dict)  # branch: position in the list
    shares: dict[int, float] = field(default_factory=dict)  # branch: its share of the observed weight

    def branch(self, x: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(x), GAP, x if self.threshold is None else x > self.threshold).astype(int)


def split_scores(data: Training, order: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each column's gain, gain ratio and threshold."""
    scores = np.zeros((len(order), 4))
    score_splits(data, order, weights, scores)
    gain, information, low, high = scores.T
    return gain, gain / np.maximum(information, TIE), midpoints(low, high)


def _choose(gain: np.ndarray, ratio: np.ndarray, by_ratio: bool) -> int | None:
    useful = gain > 1e-9
    if not useful.any():
        return None
    # Quinlan's guard: a tiny split information must not promote a column whose gain is below average.
    merit = np.where(gain >= gain[useful].mean() - TIE, ratio, 0.0) if by_ratio else gain
    return int(np.argmax(merit >= merit.max() - TIE))


def _divide(
    node: Node, x: np.ndarray, weights: np.ndarray, gap_branch: bool
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Set the node's shares, and yield each branch with the mask and weights of its rows."""
    branch = node.branch(x)
    gaps = branch == GAP
    sizes = np.bincount(branch[~gaps], weights[~gaps])
    node.shares = {int(b): float(sizes[b] / sizes.sum()) for b in np.flatnonzero(sizes)}
    for b, share in node.shares.items():
        keep = branch == b if gap_branch else (branch == b) | gaps
        yield b, keep, np.where(gaps, weights * share, weights)[keep]
    if gap_branch and gaps.any():
        yield GAP, gaps, weights[gaps]


def grow(data: Training, weights: np.ndarray, by_ratio: bool, max_depth: int | None) -> list[Node]:
    """Split until the nodes are pure, too light or too deep. Each column is sorted once, at the root."""
    nodes = [Node(np.bincount(data.labels, weights, data.classes))]
    weight_of, kept = np.zeros(len(weights)), np.zeros(len(weights), dtype=bool)
    pending = [(nodes[0], np.argsort(data.values, axis=1), np.arange(len(weights)), weights, 0)]
    while pending:
        node, order, rows, weights, depth = pending.pop()
        if depth == max_depth or np.count_nonzero(node.counts) < 2:
            continue
        weight_of[rows] = weights
        gain, ratio, thresholds = split_scores(data, order, weight_of)
        column = _choose(gain, ratio, by_ratio)
        if column is None:
            continue
        node.column, node.threshold = column, None if data.levels[column] else float(thresholds[column])
        for branch, keep, part in _divide(node, data.values[column, rows], weights, data.gap_branch):
            node.children[branch] = len(nodes)
            nodes.append(Node(np.bincount(data.labels[rows[keep]], part, data.classes)))
            if part.sum() + TIE >= 2 * data.min_weight:
                kept[rows] = keep
                sorted_rows = order[kept[order]].reshape(len(order), -1)
                pending.append((nodes[-1], sorted_rows, rows[keep], part, depth + 1))
    return nodes


def prune(nodes: list[Node], confidence: float) -> list[Node]:
    """Make a leaf of each subtree that does not lower the binomial upper limit of its errors."""
    counts = np.array([node.counts for node in nodes])
    weight, right = counts.sum(axis=1), counts.max(axis=1)
    errors = weight * betaincinv(weight - right + 1, right, 1 - confidence)
    for position in reversed(range(len(nodes))):
        node = nodes[position]
        below = sum(errors[child] for child in node.children.values())
        if node.children and below < errors[position]:
            errors[position] = below
        else:
            nodes[position] = Node(node.counts)
    reached = [nodes[0]]
    for node in reached:
        for branch, child in node.children.items():
            node.children[branch] = len(reached)
            reached.append(nodes[child])
    return reached


def _gap_routes(node: Node, rule: str) -> dict[int, float]:
    """The branches that a row takes when the tested value is missing, with their weights."""
    if rule == "H":
        return {}
    if rule == "U" and GAP in node.children:
        return {GAP: 1.0}
    if rule == "C":
        return {max(node.shares, key=lambda branch: round(node.shares[branch], 12)): 1.0}
    return node.shares


def probabilities(nodes: list[Node], values: np.ndarray, rule: str) -> np.ndarray:
    """[row, class]. A row stops at a leaf, or at a node that has no branch for it."""
    size = values.shape[1]
    found = np.zeros((size, len(nodes[0].counts)))
    pending = [(nodes[0], np.arange(size), np.ones(size))]
    while pending:
        node, rows, weights = pending.pop()
        if node.children:
            branch, routes = node.branch(values[node.column, rows]), _gap_routes(node, rule)
            gaps, stops = branch == GAP, np.ones(len(rows), dtype=bool)
            for b, child in node.children.items():
                share = np.where(gaps, routes.get(b, 0.0), branch == b)
                goes = share > 0
                if goes.any():
                    pending.append((nodes[child], rows[goes], (weights * share)[goes]))
                    stops &= ~goes
            rows, weights = rows[stops], weights[stops]
        found[rows] += weights[:, None] * (node.counts / node.counts.sum())
    return found
