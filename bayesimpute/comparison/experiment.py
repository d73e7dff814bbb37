"""Hide known cells, have each candidate fill them, and score the fills."""

import time
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedKFold
from sklearn.utils import check_scalar
from tqdm import tqdm

from bayesimpute.amputation import hidden_cells, hide, mask_generator
from bayesimpute.classic.base import is_quantity
from bayesimpute.comparison import metrics
from bayesimpute.comparison.boosting import require_xgboost
from bayesimpute.comparison.candidates import UNIMPUTED, Candidate, Filled, Setting, named_candidates
from bayesimpute.comparison.classifiers import CLASSIFIERS, Fold
from bayesimpute.comparison.features import Features
from bayesimpute.comparison.result import Comparison
from bayesimpute.numerics.em import Scale, column_scale
from bayesimpute.sampling.run import recorded_seed
from bayesimpute.table import Column, Table

_METRICS = ["nrmse", "mad", "rmsd", "wrong_labels", "crps", "coverage"]
_ROUNDING = 1e-5  # in standard deviations; draws may be kept in single precision


def compare(
    data: Any,
    models: Any = ("auto", "wbiig", "knn", "mean"),
    *,
    target: Hashable | None = None,
    rate: float = 0.2,
    mechanism: str = "MCAR",
    driver: Hashable | None = None,
    strength: float = 0.5,
    repeats: int = 5,
    folds: int = 5,
    classifiers: Sequence[str] = ("c45", "forest", "naive_bayes", "knn"),
    m: int = 20,
    columns: Mapping[Any, Column] | None = None,
    standardise: bool = True,
    seed: Any = None,
    progress: bool = True,
) -> Comparison:
    """Rank imputers by how well they restore known cells of your table. All of them meet the same gaps.

    Parameters
    ----------
    data : DataFrame
        It may have gaps of its own; only known cells are hidden and scored.
    models : list, or dict by display name
        Names and objects as for `impute`, scikit-learn imputers, and three baselines: ``"mean"``, ``"knn"``
        (10 neighbours, standardised columns) and ``"xgboost"``, which leaves the gaps to that classifier.
        An imputer from another library gets numbers in their own units, ordered levels as codes, and an
        indicator for each nominal level.
    target : column name, optional
        A class label. Every score then comes from cross-validation: each imputer is fitted inside the fold,
        and fills the held-out rows without their labels. Training labels go to scikit-learn imputers as `y`,
        and to those of our models that have a `target`. Unlabelled rows are left out.
    rate, mechanism, driver, strength
        As for `ampute`.
    repeats, folds : int
        The number of masks and, with a target, of folds for each.
    classifiers : sequence of {"c45", "forest", "naive_bayes", "knn", "xgboost"}
        With a target, each gives a score ``poa_NAME``: the share of held-out rows that it classifies rightly.
    m, columns
        As for `impute`.
    standardise : bool
        Measure errors in each column's standard deviations. In raw units the widest column decides.
    seed : int, optional
        Fixes the masks, the folds, and every imputer that has no `random_state` of its own.
    progress : bool

    Returns
    -------
    Comparison
        With `summary`, `plot` and the `scores`. Numeric cells give ``nrmse``, ``mad``, ``rmsd``, ``crps`` and
        the ``coverage`` of 95% intervals; the others ``wrong_labels``. ``seconds`` is the time to fit and
        fill, without the first fit, which may have to compile.
    """
    check_scalar(repeats, "repeats", Integral, min_val=1)
    check_scalar(folds, "folds", Integral, min_val=2)
    table = Table.from_frame(data, columns)
    frame, labels = _labelled_rows(table, target)
    features = Features.of(table, target)
    hidable = [field.name for field in features.fields if field.spec.role != "group"]
    candidates = named_candidates(models, Setting(features, target, table.pinned_columns(), m))
    judges = [] if target is None else _judges(classifiers, not all(one.imputes for one in candidates))
    truth = features.code(frame)
    scale = column_scale(truth) if standardise else Scale(np.zeros(truth.shape[1]), np.ones(truth.shape[1]))
    rng, found = mask_generator(recorded_seed(seed)), {}
    runs = repeats * len(candidates)
    with tqdm(total=runs, desc="Comparing", leave=False, delay=1, disable=not progress) as bar:
        for repeat in range(repeats):
            hidden = hidden_cells(frame, rate, mechanism, rng, hidable, driver, strength)
            if not hidden.any():
                raise ValueError(
                    f"A rate of {rate} hides no cell of a column that can be modelled. Raise it."
                )
            scored = hidden[:, [field.position for field in features.fields]]
            trial = _Trial(features, truth, scale, hide(frame, hidden), scored, int(rng.integers(2**31)))
            for candidate in candidates:
                if labels is None:
                    scores, seconds = trial.in_place(candidate)
                else:
                    scores, seconds = trial.held_out(candidate, labels, folds, judges)
                timed = seconds[1:] if repeat == 0 and repeats * len(seconds) > 1 else seconds
                scores["seconds"] = float(np.mean(timed)) if timed and candidate.imputes else np.nan
                found[candidate.name, repeat] = scores
                bar.update()
    order = [*_METRICS, *(f"poa_{judge}" for judge in judges), "seconds"]
    results = pd.DataFrame.from_dict(found, "index").reindex(columns=order).dropna(axis=1, how="all")
    design = f"{rate * 100:.3g}% of cells hidden {mechanism.upper()}, {repeats} repeat{'s' * (repeats > 1)}"
    design += "" if target is None else f" of {folds}-fold cross-validation"
    return Comparison(results.rename_axis(["model", "repeat"]), design)


def _labelled_rows(table: Table, target: Hashable | None) -> tuple[pd.DataFrame, np.ndarray | None]:
    frame = table.with_gaps().reset_index(drop=True)
    if target is None:
        return frame, None
    field = table.fields[table.index_of(target, "target=")]
    frame = frame[frame[target].notna()].reset_index(drop=True)
    if not field.levelled and (field.kind == "date" or is_quantity(frame[target].to_numpy())):
        raise ValueError(f"target={target!r} is not a class label. Bin it with pd.qcut, or leave target out.")
    return frame, pd.factorize(frame[target], sort=True)[0]


def _judges(classifiers: Sequence[str], unimputed: bool) -> list[str]:
    judges = [classifiers] if isinstance(classifiers, str) else list(classifiers)
    if unknown := [name for name in judges if name not in CLASSIFIERS]:
        raise ValueError(f"The classifier {unknown[0]!r} is not known. Use some of {list(CLASSIFIERS)}.")
    judges = list(dict.fromkeys([*judges, UNIMPUTED] if unimputed else judges))
    if UNIMPUTED in judges:
        require_xgboost()
    return judges


@dataclass(frozen=True, eq=False)
class _Trial:
    """One mask. Arrays are [row, field]."""

    features: Features
    truth: np.ndarray
    scale: Scale
    masked: pd.DataFrame
    hidden: np.ndarray
    seed: int

    def in_place(self, candidate: Candidate) -> tuple[dict[str, float], list[float]]:
        start = time.perf_counter()
        filled = candidate.fit_fill(self.masked, self.seed)
        seconds = time.perf_counter() - start
        rows = np.arange(len(self.masked))
        return self._cell_scores([self._answers(candidate.name, filled, rows)], rows), [seconds]

    def held_out(
        self, candidate: Candidate, labels: np.ndarray, folds: int, judges: list[str]
    ) -> tuple[dict[str, float], list[float]]:
        right = dict.fromkeys(judges if candidate.imputes else [UNIMPUTED], 0)
        splits = list(StratifiedKFold(folds, shuffle=True, random_state=self.seed).split(labels, labels))
        answers, seconds = [], []
        for train, test in splits:
            start = time.perf_counter()
            training = candidate.fit_fill(self.masked.iloc[train], self.seed)
            filled = candidate.fill(self.masked.iloc[test].drop(columns=[candidate.setting.target]))
            seconds.append(time.perf_counter() - start)
            if candidate.imputes:
                answers.append(self._answers(candidate.name, filled, test))
            classes, codes = np.unique(labels[train], return_inverse=True)
            fold = Fold(self.features, training.point, codes, filled.point, self.seed)
            for judge in right:
                right[judge] += int(np.sum(classes[CLASSIFIERS[judge](fold)] == labels[test]))
        scores = self._cell_scores(answers, np.concatenate([test for _, test in splits])) if answers else {}
        return scores | {f"poa_{judge}": count / len(labels) for judge, count in right.items()}, seconds

    def _answers(self, name: str, filled: Filled, rows: np.ndarray) -> np.ndarray:
        """[answer, hidden cell]: the point fill and then, if it has them, the two bounds and the draws."""
        if len(left := np.flatnonzero(np.isnan(filled.point).any(axis=0))):
            raise ValueError(
                f"{name} left gaps in column {self.features.names[left[0]]!r}, which may have too few "
                "observed values. Lower the rate, or leave the column out with bi.Column(role='carry')."
            )
        hidden = self.hidden[rows]
        answers = [filled.point[hidden]]
        if filled.result is not None:
            table, summary = filled.result.table, filled.result.posterior.summary
            answers += [self.features.code(table.complete(x))[hidden] for x in (summary.lower, summary.upper)]
            answers += [self.features.code(frame)[hidden] for frame in filled.result.frames]
        return np.array(answers)

    def _cell_scores(self, parts: list[np.ndarray], rows: np.ndarray) -> dict[str, float]:
        answers, true = np.hstack(parts), self.truth[rows][self.hidden[rows]]
        field = np.nonzero(self.hidden[rows])[1]
        labels, scores = self.features.labels[field], {}
        if labels.any():
            levels = np.array([f.n_levels or 2 for f in self.features.fields])[field]
            scores["wrong_labels"] = float(np.mean((np.rint(answers[0]).clip(0, levels - 1) != true)[labels]))
        if labels.all():
            return scores
        centre, spread = (x[field[~labels]] for x in self.scale)
        answers, true = (answers[:, ~labels] - centre) / spread, (true[~labels] - centre) / spread
        scores |= {name: getattr(metrics, name)(true, answers[0]) for name in ("nrmse", "mad", "rmsd")}
        scores["crps"] = metrics.crps(true, answers[3:] if len(answers) > 1 else answers)
        if len(answers) > 1:
            # A cell that other columns determine has an interval of no width, which rounding must not miss.
            slack = _ROUNDING * column_scale(self.truth).spread[field[~labels]] / spread
            scores["coverage"] = float(np.mean((answers[1] - slack <= true) & (true <= answers[2] + slack)))
        return scores
