"""A small table with every kind of equation that a sequence of regressions has."""

import numpy as np
import pandas as pd
from awkward import base, holes

import bayesimpute as bi

BOUNDS = {"dose": bi.Column(bounds=(0, 30))}


def mixed():
    frame, rng = base(30)
    grade = pd.cut(frame.x + rng.normal(size=30), 3, labels=["low", "mid", "high"])
    return holes(frame.assign(grade=grade, dose=np.exp(frame.y), flag=frame.y > frame.x), rng, 0.15)
