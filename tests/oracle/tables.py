"""Simulated tables for which results.json holds R's answers. RandomState is frozen across NumPy versions."""

import numpy as np
import pandas as pd

GRADES = ["none", "low", "mid", "top"]
SIZES = {"large": (160, 8), "small": (30, 6)}  # rows, imputations


def _complete(rng: np.random.RandomState, rows: int) -> pd.DataFrame:
    x, z = rng.normal(size=rows), rng.uniform(1, 5, rows)
    g, school = rng.choice(["a", "b", "c"], rows), np.arange(rows) % 12
    eta = 0.6 * x + 0.2 * z + 0.5 * (g == "b") - 0.7
    latent = eta + rng.logistic(size=rows)
    colour = (np.outer(eta, [0, 1, -1]) + rng.gumbel(size=(rows, 3))).argmax(axis=1)
    time = np.ceil(10 * rng.exponential(np.exp(-eta)))
    columns = {
        "x": x,
        "z": z,
        "g": g,
        "school": school,
        "y": eta + rng.normal(size=12)[school] + rng.normal(size=rows),
        "sick": (latent > 0).astype(int),
        "grade": pd.cut(latent, [-np.inf, -1, 0, 1, np.inf], labels=GRADES),
        "colour": np.array(["blue", "green", "red"])[colour],
        "visits": rng.binomial(40, z * np.exp(eta) / (40 + z * np.exp(eta))),
        "entry": np.floor(time * rng.uniform(0, 0.7, rows)),
        "time": time,
        "dead": (rng.random_sample(rows) < 0.7).astype(int),
    }
    return pd.DataFrame(columns)


def completed(size: str) -> list[pd.DataFrame]:
    """Copies of one table that differ in some cells of `x`, `g` and `y`, as imputations would."""
    (rows, m), rng = SIZES[size], np.random.RandomState(0)
    table, gaps = _complete(rng, rows), rng.random_sample((3, rows)) < 0.2
    return [
        table.assign(
            x=table.x.mask(gaps[0], 0.7 * table.x + 0.7 * rng.normal(size=rows)),
            g=table.g.mask(gaps[1], rng.permutation(table.g.to_numpy())),
            y=table.y.mask(gaps[2], 0.7 * table.y + rng.normal(size=rows)),
        )
        for _ in range(m)
    ]


def incomplete() -> pd.DataFrame:
    """Numbers with gaps, of which those in `y` follow `z`."""
    rng = np.random.RandomState(1)
    table = _complete(rng, 120)[["x", "z", "y", "time"]]
    chance = np.column_stack(np.broadcast_arrays(0.25, 0, table.z / 10, 0.1))
    return table.mask(rng.random_sample(table.shape) < chance)


def new_points() -> np.ndarray:
    """Values of `z` inside its range and far beyond it."""
    return np.array([-3, 0.5, 1.5, 3, 4.2, 5.5, 9])
