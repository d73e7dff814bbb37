"""Completed tables for the pooling tests."""

import numpy as np
import pandas as pd


def study(rows=200, m=4, seed=0):
    """Copies of one table that differ in a third of the cells of `x` and `g`, as imputations would."""
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=rows), rng.uniform(1, 5, rows)
    g = rng.choice(["a", "b", "c"], rows)
    school = rng.integers(0, 15, rows)
    eta = 0.6 * x + 0.2 * z + 0.5 * (g == "b") - 0.7
    latent = eta + rng.logistic(size=rows)
    table = pd.DataFrame(
        {
            "x": x,
            "z": z,
            "g": g,
            "sex": rng.choice(["female", "male"], rows),
            "school": school,
            "y": eta + rng.normal(size=15)[school] + rng.normal(size=rows),
            "sick": (latent > 0).astype(int),
            "grade": pd.cut(latent, [-np.inf, -1, 0, 1, np.inf], labels=["none", "low", "mid", "top"]),
            "colour": np.array(["blue", "green", "red"])[
                (np.outer(eta, [0, 1, -1]) + rng.gumbel(size=(rows, 3))).argmax(1)
            ],
            "visits": rng.poisson(z * np.exp(eta)),
            "time": np.ceil(10 * rng.exponential(np.exp(-eta))),
            "dead": rng.binomial(1, 0.7, rows),
        }
    )
    table["entry"] = np.floor(table["time"] * rng.uniform(0, 0.7, rows))
    gaps = np.arange(rows) % 3 == 0
    return [
        table.assign(
            x=np.where(gaps, 0.7 * x + 0.7 * rng.normal(size=rows), x),
            g=np.where(gaps, rng.permutation(g), g),
        )
        for _ in range(m)
    ]
