"""The report is one inert page, and its methods paragraph is true of the run."""

from base64 import b64decode
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from awkward import TABLES, impute
from bs4 import BeautifulSoup

import bayesimpute as bi
from bayesimpute.cli import main
from bayesimpute.models.traced import Traced
from bayesimpute.report import methods_paragraph

MARKUP = '<script>alert("x")</script>'


def read(path):
    return BeautifulSoup(path.read_text(encoding="utf-8"), "html.parser")


def pictures(page):
    return [ElementTree.fromstring(b64decode(image["src"].partition(",")[2])) for image in page("img")]


def headings(page):
    return [heading.text for heading in page("h2") if heading.text != "Worth a look"]


@pytest.mark.filterwarnings("error")
def test_the_page_is_whole_self_contained_and_inert(tmp_path):
    data = TABLES["plain"]().rename(columns={"x": MARKUP, "y": "年齢 {{ 1 + 1 }}"})
    data["g"] = data.g.cat.rename_categories(['"><b>', "&amp;", "$_$"])
    data.index = [f"patient {k}" for k in range(60)]
    result, settings = impute(data, "linear"), dict(dict.items(matplotlib.rcParams))
    result.report(tmp_path / "out.html", f"`年齢 {{{{ 1 + 1 }}}}` ~ `{MARKUP}` + g", title=MARKUP)
    page = read(tmp_path / "out.html")
    parts = "Methods,Analysis,Missing values,Convergence,Imputed values,Calibration,Notes,Settings"
    assert headings(page) == parts.split(",")
    assert not page(["script", "link", "iframe"])
    assert all(tag["href"].startswith("#") for tag in page(href=True))
    assert all(tag["src"].startswith("data:") for tag in page(src=True))
    assert page.title.text == page.h1.text == MARKUP
    assert {MARKUP, "年齢 {{ 1 + 1 }}", "g[T.&amp;]"} <= {cell.text for cell in page("th")}
    assert [item.text for item in page.select(".notes li")] == [note.public for note in result.notes]
    drawn = ["".join(picture.itertext()) for picture in pictures(page)]
    assert len(drawn) == 5
    assert MARKUP in drawn[1]
    assert not any("patient" in text or "Known:" in text for text in [page.text, *drawn])
    assert dict(dict.items(matplotlib.rcParams)) == settings


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["times", "heavy tails", "nothing missing", "nothing to model"])
def test_awkward_tables_have_reports(name, tmp_path):
    result = impute(TABLES[name]().drop(columns=["x", "y"], errors="ignore"), "biig")
    result.report(tmp_path / "out.html")
    assert len(pictures(read(tmp_path / "out.html"))) == (4 if result.table.n_cells else 1)


def test_the_page_points_at_nobody(tmp_path):
    rng, people = np.random.default_rng(0), np.repeat([f"Person {k:02}" for k in range(12)], 30)
    data = pd.DataFrame({"patient": people, "load": rng.normal(4, 1, 360), "age": rng.uniform(20, 60, 360)})
    data["income"], data["town"] = rng.normal(5e4, 9e3, 360).round(), rng.choice(["Leeds", "York"], 360)
    data["remark"], data["record"] = [f"secret {k}" for k in range(360)], np.arange(770_001, 770_361)
    data.loc[7, ["income", "town", "age"]], data.loc[9, "phone"] = (8734120, "Hamlet", 31.4159), "555-0199"
    data.loc[(people == "Person 07") | (data.age < 31.4159), "load"] = np.nan
    data.loc[30:60, ["income", "town", "patient"]] = np.nan
    columns = {"income": bi.Column(real=[8734120], delta=1, delta_if="record != 770042")}
    result = impute(data, "linear", columns=columns)
    assert "Person 07" in str(result.notes) and "8.73412e+06" in str(result.notes)
    result.report(tmp_path / "out.html", "age ~ town + patient + load", calibration=False)
    page = read(tmp_path / "out.html")
    text = " ".join([page.text, *("".join(picture.itertext()) for picture in pictures(page))]).replace(
        ",", ""
    )
    assert "town[T.York]" in text and "Leeds" in text
    for private in ("Person", "Hamlet", "secret", "555-0199", "7700", "8734", "8.73", "31.41"):
        assert private not in text


@pytest.mark.parametrize("dummies", [False, True])
def test_formulas_and_terms_name_no_rare_level(dummies, tmp_path):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"y": rng.normal(size=120), "dx": rng.choice(["cold", "flu"], 120)})
    data["rat"] = [f"Rat{k % 8}" for k in range(120)]
    data.loc[:2, "dx"], data.loc[10:30, ["dx", "rat"]] = "kuru", None
    columns = {"dx": bi.Column(delta={"kuru": 1})}
    result = impute(data, "linear", columns=columns, analysis="y ~ I(dx == 'kuru') + I(dx == 'flu')")

    def means(table):
        return (
            pd.get_dummies(table[["dx"]], dtype=float).agg(["mean", "sem"]).T.set_axis(["coef", "se"], axis=1)
        )

    result.report(tmp_path / "out.html", means if dummies else None, calibration=False)
    page = read(tmp_path / "out.html")
    text = " ".join([page.text, *("".join(picture.itertext()) for picture in pictures(page))])
    assert "dx == 'flu'" in text and "kuru" not in text and "Rat" not in text


def test_terms_name_no_rare_number(tmp_path):
    data = pd.DataFrame({"y": [np.nan, *np.arange(59) % 7], "children": [1.0, 17, *[0, 1] * 29]})
    result = impute(data, "linear")
    result.report(tmp_path / "out.html", result.pool("y ~ C(children)", redraw=False), calibration=False)
    text = read(tmp_path / "out.html").text
    assert "[T.1]" in text and "[T.17]" not in text


def test_a_failed_report_leaves_the_old_one(tmp_path, monkeypatch):
    result, path = impute(TABLES["nothing missing"](), "biig"), tmp_path / "out.html"
    path.write_text("old")

    def half_written(self, text, **_):
        self.write_bytes(b"<html>")
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, "write_text", half_written)
    with pytest.raises(OSError, match="No space"):
        result.report(path)
    with pytest.raises(ValueError, match="must end in .html"):
        result.report(tmp_path / "data.csv")
    with pytest.raises(ValueError, match="new rows"):
        result.impute_new(TABLES["plain"]()).report(path)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("out.html", "old")]


def test_the_command_reports_on_a_saved_trace(tmp_path):
    fit = impute(TABLES["one column"](), "linear")
    posterior = replace(fit.posterior, parameters={}, fixed={})
    bi.Imputations(fit.table, posterior, Traced(), fit.run).save(tmp_path / "fit.nc")
    with pytest.raises(SystemExit) as stop:
        main(["report", str(tmp_path / "fit.nc"), "-o", str(tmp_path / "out.html")])
    assert stop.value.code == 0
    text = read(tmp_path / "out.html").text
    assert "could not be imputed again" in text
    assert "our own model" in text
    assert "seed" not in text


def test_methods_give_the_runs_own_numbers():
    data = TABLES["carried"]()
    result = impute(data, "linear", m=6, seed=123, chains=3)
    pooled, found = result.pool("y ~ x"), result.diagnostics()
    text = methods_paragraph(result, pooled)
    for phrase in [
        f"x ({data.x.isna().mean():.0%})",
        "6 completed data sets",
        "(seed 123)",
        "normal linear regression (x and y)",
        "multinomial logistic regression (g)",
        f"3 Markov chains for {result.posterior.trace.shape[1]} iterations each",
        f"R-hat was {found.r_hat.max():.2f}",
        "Missing values of name and nothing were not imputed",
        "a linear regression (y ~ x)",
        f"information was {pooled.summary().fmi.max():.2f}",
    ]:
        assert phrase in text
    assert "trees" not in text
    assert "did not meet" not in text
    result.posterior.trace[0, :, 1] += 5
    assert "did not meet our convergence criteria for y." in methods_paragraph(result)


@pytest.mark.parametrize(
    ("model", "said", "unsaid"),
    [
        (bi.ChainedEquations(trees=7), ["a sum of 7 soft", "repeated values (for dose)"], "joint model"),
        (bi.Mixture(components=5), ["at most 5 latent", "dose were modelled as point masses"], "chained"),
        (bi.Mixture(components=1, effect_scale=0, point_masses=False), ["multivariate normal"], "latent"),
        (bi.NaiveBayes(target="g"), ["the class given by g"], "latent"),
        (bi.BIIG(bins=3), ["BIIG", "at most 3 bins at quantiles", "approximate"], "R-hat"),
        (
            bi.WBIIG(target="g", dependence="tree"),
            ["entropy-weighted", "ChiMerge", "tree-augmented"],
            "Markov",
        ),
    ],
)
def test_methods_describe_the_model_that_ran(model, said, unsaid):
    data = TABLES["zeros"]()
    data["g"] = data.g.cat.as_ordered()
    text = methods_paragraph(impute(data, model, max_sweeps=10))
    assert [phrase for phrase in said if phrase not in text] == []
    assert unsaid not in text


def test_methods_state_each_column_setting():
    data = bi.datasets.simulate_trial(150, 5).data.drop(columns=["time", "event", "hospital"])
    data.loc[:4, "age"] = -9
    columns = {
        "centre": bi.Column(role="group"),
        "age": bi.Column(missing=[-9], bounds=(18, None), method="pmm"),
        "height": bi.Column(predictors=["sex"]),
        "bmi": bi.Column(derive="weight / (height / 100)**2"),
        "cigarettes": bi.Column(only_if="smoker == 'yes'", otherwise=0),
        "log_crp": bi.Column(delta=0.5, delta_if="treatment == 'drug'"),
    }
    text = methods_paragraph(impute(data, "linear", columns=columns, max_sweeps=10))
    asked = np.mean(data.cigarettes.isna() & (data.smoker != "no"))
    for phrase in [
        f"cigarettes ({asked:.0%})",
        "In age, -9 was treated as missing",
        "at random except as stated below",
        "centre (5 clusters)",
        "age were restricted to values of at least 18",
        "matching limited age",
        "predictors of height were limited to sex",
        "bmi were computed as weight / (height / 100)**2",
        "cigarettes were set to 0",
        "log_crp were shifted by 0.5 where treatment == 'drug'",
    ]:
        assert phrase in text


def test_methods_describe_the_tables_that_were_analysed():
    result = impute(TABLES["plain"](), "linear", max_sweeps=10)
    fresh, standing = (methods_paragraph(result, result.pool("y ~ x * g", redraw=r)) for r in (True, False))
    assert "We drew x, y and g compatibly with the analysis model y ~ x * g" in fresh
    assert "not made compatible" not in fresh
    assert "not made compatible" in standing
    assert "Bartlett" not in standing
