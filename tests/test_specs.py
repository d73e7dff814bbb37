from pathlib import Path

import awkward
import pytest

import bayesimpute as bi
from bayesimpute import specs

SPECS = sorted((Path(__file__).parents[1] / "models").glob("*.toml"))


def test_a_spec_gives_the_arguments_of_impute(tmp_path):
    (tmp_path / "a.toml").write_text(
        'model = "chained"\nm = 3\nseed = 4\n[settings]\ntrees = 0\n'
        '[columns."wt (kg)"]\nmissing = [-999]\nbounds = [-20, inf]\n'
    )
    arguments = specs.load(tmp_path / "a.toml")
    columns = {"wt (kg)": bi.Column(missing=[-999], bounds=(-20, float("inf")))}
    assert arguments == {"model": bi.ChainedEquations(trees=0), "m": 3, "seed": 4, "columns": columns}
    assert len(awkward.impute(awkward.TABLES["odd names"](), **arguments)) == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seeds = 1", "Did you mean 'seed'"),
        ('model = "forest"', "'forest' is not known"),
        ("m = 0", "m must be"),
        ("[settings]\ntree = 1", "Did you mean 'trees'"),
        ("[columns.age]\nbound = [0, 1]", r"\[columns.age\] has no key 'bound'"),
        ('[columns.age]\nkind = "real"', r"\[columns.age\]: kind='real'"),
        ('[columns]\nage = "count"', "must be a table"),
        ("m = ", "Invalid value"),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    (tmp_path / "a.toml").write_text(text)
    with pytest.raises(ValueError, match=f"In a.toml: .*{message}"):
        specs.load(tmp_path / "a.toml")


@pytest.mark.parametrize("path", SPECS, ids=lambda path: path.stem)
def test_every_spec_fits_and_saves(path, tmp_path):
    penguins = bi.datasets.load("penguins")
    arguments = specs.load(path) | {"m": 2, "chains": 1, "max_sweeps": 2}
    result = awkward.impute(penguins, **arguments)
    awkward.check_contract(penguins, result)
    result.save(tmp_path / "fit.nc")
    loaded = bi.load(tmp_path / "fit.nc")
    assert loaded.model == result.model
    assert loaded.impute_new(penguins[:5])[1].equals(result.impute_new(penguins[:5])[1])
