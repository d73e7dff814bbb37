"""Imputation that is compatible with an analysis (Bartlett, Seaman, White and Carpenter, 2015).

A covariate of the formula is drawn in proportion to

    p(covariate | the other columns but the outcome) x p(outcome | the formula's terms, the other columns)

and a gap in the outcome from the second factor. The formula's terms are not shrunk; the rest are.
"""
