"""Plots, the notebook view and the report's scores."""

import numpy as np
import pandas as pd
import pytest
from reference import assert_close
from sklearn import metrics
from sklearn.base import is_regressor

import torchbelief as tb
from torchbelief.report.scores import confusion_matrix, per_class

pytest.importorskip("matplotlib")
MODELS = [
    tb.CompactBRBClassifier(n_steps=60, distill=False),
    tb.CompactBRBRegressor(n_steps=60, distill=False),
    tb.BRBClassifier(n_steps=5),
    tb.EBRBRegressor(),
    tb.CloudClassifier(n_steps=5),
    tb.RoughRuleClassifier(None),
    tb.CPSLClassifier("1: trees(S) -> Class(S, 'wet') ^2", learn_weights=False),
]
NAME = r"<b>$\depth_{$ " + "long " * 30


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_every_model_is_drawn_with_hostile_names(model, plots):
    X = plots[0].rename(columns={"depth": NAME})
    model.fit(X, X[NAME] if is_regressor(model) else plots[1])
    pictures = tb.plot.rules(model), tb.plot.sets(model), tb.plot.answer(model, X, row=-1)
    assert all(picture._repr_png_().startswith(b"\x89PNG") for picture in pictures)
    bars = [bar.get_width() for bar in pictures[2].axes[1].patches]
    assert_close(bars, model.explain(X[-1:])["share"], 1e-5)
    for page in (model._repr_html_(), model._repr_mimebundle_()["text/html"]):
        assert "&lt;b&gt;" in page
        assert "<b>" not in page


def test_drawn_conditions_are_the_modules(plots):
    from torchbelief.plot.profiles import profiles
    from torchbelief.rules.compact_definition import Definition

    X = plots[0][["depth"]] ** 2
    model = tb.CompactBRBClassifier(n_steps=100).fit(X, plots[1])
    (profile,) = profiles(model, np.arange(model.n_rules_))
    rows = model.module_.conditions.attributes.references.new_tensor(profile.axis[:, None])
    costs = Definition(model.module_).costs(rows)[:, 0]
    assert_close(np.nan_to_num(profile.matches, nan=1), 2**-costs, 1e-3)


def test_curves_and_reducts(plots, rotor):
    model = tb.CompactBRBClassifier(n_steps=80).fit(*plots)
    losses = tb.plot.training(model).axes[0].lines[0].get_ydata()
    assert len(losses) == 80
    assert losses[-10:].mean() < losses[0]
    reducer = tb.NeighborhoodReducer(0.1).fit(*rotor)
    assert tb.plot.search(reducer).axes[0].lines[0].get_ydata()[-1] == pytest.approx(
        0.9344, abs=1e-4
    )
    assert tb.plot.reducts(reducer.reducts(*rotor)).get_suptitle() == "16 reducts"
    with pytest.raises(ValueError, match="not trained by gradient descent"):
        tb.plot.training(reducer)


def test_scores_of_each_class():
    truth, guess = np.random.default_rng(0).choice(list("abcd"), (2, 99))
    matrix = confusion_matrix(truth, pd.Series(guess))
    assert (matrix == metrics.confusion_matrix(truth, guess)).all(axis=None)
    assert_close(
        per_class(matrix)["recall"], metrics.recall_score(truth, guess, average=None), 1e-12
    )
