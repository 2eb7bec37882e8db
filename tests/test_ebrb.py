"""The estimators' method: published figures, learning, weights, rules and explanations."""

import numpy as np
import pandas as pd
import pytest
import reference
import torch
from reference import assert_close
from sklearn.datasets import load_iris, load_wine, make_friedman1
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_score, train_test_split
from sklearn.neighbors import KNeighborsRegressor, NearestNeighbors
from sklearn.preprocessing import StandardScaler

from torchbelief.rules.leave_one_out import draw

PLAIN = {"matching": "gaussian", "sigma": 0.3, "references": 5, "learn_weights": False}


def noisy_circle(n_rows, seed=0, n_noise=4):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, 2 + n_noise))
    return X, np.hypot(X[:, 0], X[:, 1]) + 0.1 * random.normal(size=n_rows) > 1.2


@pytest.mark.filterwarnings("ignore:The least populated class")
@pytest.mark.parametrize("name", ["iris", "ecoli", "glass"])
def test_published_accuracy(cases, classifier, uci, name):
    X, y = load_iris(return_X_y=True) if name == "iris" else uci(name)
    model = classifier(matching="scaled", references=5, learn_weights=False)
    folds = (StratifiedKFold(10, shuffle=True, random_state=seed) for seed in range(3))
    accuracy = np.mean([cross_val_score(model, X, y, cv=cv) for cv in folds])
    case = cases["ebrb-accuracy"]
    assert_close(100 * accuracy, case["expected"][name], case["abs_tol"])


def test_cases_through_the_estimator(cases, regressor):
    case = cases["ebrb-matching-functions"]
    inputs = case["inputs"]
    given = {
        "references": inputs["refs"],
        "grades": inputs["utilities"][::-1],
        "learn_weights": False,
    }
    for name, expected in case["expected"].items():
        model = regressor(name.removeprefix("output_"), sigma=inputs["sigma"], **given)
        assert_close(model.fit(inputs["X"], inputs["y"]).predict([inputs["x"]]), expected, 1e-5)
    liu = regressor("clipped", rule_weights="liu", **given).fit(inputs["X"], inputs["y"])
    assert_close(liu.rules_.weight, cases["ebrb-rule-weights"]["expected"]["theta"], 1e-6)


def test_the_plain_model_and_its_explanation_equal_loops(classifier):
    X, y = load_iris(return_X_y=True)
    model = classifier(**PLAIN).fit(X[::2], y[::2])
    grids = np.linspace(X[::2].min(0), X[::2].max(0), 5).T
    explanation = model.explain(X[1::30], top=None)
    for row, query in enumerate(X[1::30]):
        match = reference.matches(query, X[::2], grids, "gaussian")
        assert_close(
            model.predict_proba([query])[0], reference.infer(match, np.eye(3)[y[::2]]), 1e-5
        )
        own = explanation[explanation.row == row]
        assert_close(own.share, (match / match.sum())[own.rule], 1e-6)
        assert own.share.is_monotonic_decreasing
        assert_close(own.share.sum(), 1)


@pytest.mark.parametrize("n_rows", [300, 2000])
def test_learning_finds_the_columns_that_matter(classifier, n_rows):
    model = classifier().fit(*noisy_circle(n_rows))
    assert model.attribute_weights_[:2].min() > 3 * model.attribute_weights_[2:].max()
    unweighted = classifier(learn_weights=False).fit(*noisy_circle(n_rows))
    assert (unweighted.attribute_weights_ == 1).all()
    test = noisy_circle(2000, 1)
    assert model.score(*test) > max(0.9, unweighted.score(*test) + 0.03)


def test_learned_sigma_is_near_the_best_of_a_search(regressor):
    X, y = make_friedman1(2500, 5, noise=2, random_state=0)

    def score(sigma):
        return (
            regressor(sigma=sigma, learn_weights=False)
            .fit(X[:1500], y[:1500])
            .score(X[1500:], y[1500:])
        )

    assert score("auto") > max(map(score, np.geomspace(0.3, 3, 8))) - 0.01
    default = regressor().fit(X[:1500], y[:1500]).score(X[1500:], y[1500:])
    assert default > KNeighborsRegressor().fit(X[:1500], y[:1500]).score(X[1500:], y[1500:])


def test_given_values_are_kept(classifier):
    model = classifier(sigma=0.7, attribute_weights={"x0": 0}).fit(*noisy_circle(200))
    assert_close(model.sigma_, 0.7, 1e-6)
    assert model.attribute_weights_[0] == 0
    assert model.attribute_weights_.argmax() == 1
    assert "x0" not in model.rules_.text[0]


def test_a_seed_gives_one_model_whatever_the_order_of_rows(classifier):
    X, y = noisy_circle(1000)
    first, again, backwards = (classifier().fit(X[::step], y[::step]) for step in (1, 1, -1))
    assert_close(again.predict_proba(X), first.predict_proba(X), 0)
    assert_close(backwards.predict_proba(X), first.predict_proba(X), 1e-5)


def test_sampled_sums_are_unbiased(tensor):
    mass = np.random.default_rng(0).lognormal(0, 1.5, 200)
    generator, log_mass = torch.Generator().manual_seed(0), tensor(np.log(mass))
    samples = (draw(torch.topk, log_mass, 20, generator) for _ in range(1000))
    totals = [(log_mass[items].exp() / chance).sum().item() for items, chance in samples]
    assert_close(np.mean(totals) / mass.sum(), 1, 0.02)


def test_repeated_rows(classifier):
    parity = np.tile([[a, b, c] for a in (0, 1) for b in (0, 1) for c in (0, 1)], (20, 1))
    probabilities = classifier().fit(parity, parity.sum(1) % 2).predict_proba(parity)
    assert_close(probabilities[:, 1], parity.sum(1) % 2, 0.05)
    X, y = noisy_circle(300)
    oversampled = classifier().fit(X.repeat(5, 0), y.repeat(5))
    assert_close(oversampled.sigma_ / classifier().fit(X, y).sigma_, 1, 0.1)


def test_whole_weights_on_coarse_columns_do_not_reward_memorising(regressor):
    X, y = make_friedman1(400, 6, noise=2, random_state=0)
    X = X.round(1)
    sigma = regressor().fit(X, y).sigma_
    assert_close(regressor().fit(X, y, np.full(400, 50)).sigma_ / sigma, 1, 0.15)
    assert_close(regressor().fit(np.tile(X, (2, 1)), np.tile(y, 2)).sigma_ / sigma, 1, 0.15)


def test_one_wild_target_leaves_other_predictions_alone(regressor):
    X, y = make_friedman1(1000, 5, random_state=0)
    clean, spoiled = (
        np.median(np.abs(regressor().fit(X[:500], [first, *y[1:500]]).predict(X[500:]) - y[500:]))
        for first in (y[0], 1e4)
    )
    assert spoiled < 2 * clean
    with pytest.raises(ValueError, match="grades run from 0 to 2"):
        regressor(grades=[0, 1, 2]).fit(X, y)


def test_a_column_may_first_be_filled_in_a_later_batch(classifier):
    model = classifier().fit(pd.DataFrame({"x": [0, 1], "soil": None}), [0, 1])
    model.set_params(sigma=5.0).partial_fit(pd.DataFrame({"x": [2], "soil": "clay"}), [1])
    assert "soil is clay" in model.rules_.text[2]
    assert_close(model.sigma_, 5, 1e-5)


def test_second_pass_size_follows_the_noise(regressor):
    random = np.random.default_rng(0)
    X = random.random((400, 2))
    paper = PLAIN | {"sigma": 0.02, "min_activation": 0.5, "rule_weights": "liu"}
    clean, noisy = (
        regressor(**paper).fit(X, X[:, 0] + s * random.normal(size=400)) for s in (0, 2)
    )
    assert clean.second_pass_ <= 5 < 20 <= noisy.second_pass_
    rows = random.random((50, 2))
    assert clean.predict_belief(rows).second_pass.mean() > 0.5
    assert clean.activation_rate(rows) < 0.01
    assert clean.score(rows, rows[:, 0]) > 0.95


def test_a_row_that_fires_nothing_gets_the_prior(classifier):
    model = classifier("clipped", second_pass=None).fit([[0], [0], [0], [4]], list("bbba"))
    assert model.predict_belief([[2]]).ignorance == 1
    assert_close(model.predict_proba([[2]]), [[0.25, 0.75]])
    assert model.explain([[2]]).empty


def test_balanced_weights_help_a_rare_class(classifier):
    random = np.random.default_rng(0)
    y = random.random(6000) < 0.03
    X = random.normal(size=(6000, 3)) + y[:, None]
    plain, balanced = (
        balanced_accuracy_score(
            y[3000:], classifier(class_weight=weight).fit(X[:3000], y[:3000]).predict(X[3000:])
        )
        for weight in (None, "balanced")
    )
    assert balanced > max(0.74, plain + 0.1)


def test_fractional_weights_scale_rules_and_zero_makes_none(classifier):
    model = classifier(**PLAIN).fit([[0], [9], [1], [1]], list("abab"), [0.5, 0, 0.1, 0.4])
    assert model.rules_.training_row.tolist() == [0, 2, 3]
    assert model.references_ == {"x0": [0, 0.25, 0.5, 0.75, 1]}
    assert_close(model.explain([[1]], top=2).share, [0.8, 0.2], 1e-4)


def test_partial_fit_adds_rules_classes_and_categories(classifier, plots):
    X, y = plots
    order = X.assign(y=y).sort_values(["y", "soil", "depth"], ascending=False).index
    X, y = X.loc[order], y[order]
    fixed = {"sigma": 0.8, "learn_weights": False}
    streamed, learning = classifier(**fixed), classifier()
    for start in range(0, 240, 20):
        for model in streamed, learning:
            model.partial_fit(X[start : start + 20], y[start : start + 20])
    whole = classifier(**fixed).fit(X, y)
    pd.testing.assert_frame_equal(streamed.rules_, whole.rules_)
    assert_close(streamed.predict_proba(X), whole.predict_proba(X), 1e-5)
    assert X.columns[learning.attribute_weights_.argmax()] == "soil"


def test_partial_fit_follows_the_target_out_of_its_range(regressor):
    x = np.linspace(0, 10, 300)[:, None]
    model = regressor().fit(x[:200], x[:200, 0])
    sigma = model.sigma_
    model.partial_fit(x[200:], x[200:, 0])
    assert model.sigma_ == sigma
    assert_close(model.predict([[9.5]]), 9.5, 0.05)
    assert model.predict_belief([[9.5]]).ignorance < 0.05


def test_rules_are_in_the_users_words(classifier, regressor):
    X = pd.DataFrame({"depth (m)": [1250.5, np.nan, 0.001234], "soil": ["clay", "sand", None]})
    given = {"learn_weights": False, "attribute_weights": {"soil": 2}}
    rules = classifier(**given).fit(X, ["wet", "dry", "dry"]).rules_
    assert rules.text.tolist() == [
        "IF soil is clay AND depth (m) is about 1250.5 THEN wet",
        "IF soil is sand THEN dry",
        "IF depth (m) is about 0.001234 THEN dry",
    ]
    assert rules.n_conditions.tolist() == [2, 1, 1]
    model = regressor(**given).fit(X, [3.5, 1, 2])
    assert model.explain(X[:1]).text[0] == model.rules_.text[0] == rules.text[0][:-3] + "about 3.5"


class TestIgnorance:
    @pytest.fixture
    def wine(self):
        X, y = load_wine(return_X_y=True, as_frame=True)
        return train_test_split(X, y, test_size=0.4, stratify=y, random_state=0)

    @pytest.mark.parametrize("parameters", [{}, PLAIN, {"matching": "clipped"}], ids=str)
    def test_usual_unknown_and_distant_rows(self, classifier, wine, parameters):
        X, rows, y, _ = wine
        model = classifier(**parameters).fit(X, y)
        assert np.median(model.predict_belief(rows).ignorance) < 0.05
        assert (model.predict_belief(rows * np.nan).ignorance == 1).all()
        assert_close(model.predict_proba(rows * np.nan).sum(1), 1, 1e-6)
        name = X.columns[model.attribute_weights_.argmax()]
        for reading in X[name].max() + 10 * np.ptp(X[name]), -1e200:
            assert model.predict_belief(rows.assign(**{name: reading})).ignorance.min() > 0.5

    def test_a_new_class_ranks_high(self, classifier, wine):
        X, rows, y, truth = wine
        gaps = []
        for novel in range(3):
            scale = StandardScaler().fit(X[y != novel]).transform
            distance = (
                NearestNeighbors(n_neighbors=1).fit(scale(X[y != novel])).kneighbors(scale(rows))[0]
            )
            ignorance = (
                classifier().fit(X[y != novel], y[y != novel]).predict_belief(rows).ignorance
            )
            gaps.append(
                roc_auc_score(truth == novel, distance[:, 0])
                - roc_auc_score(truth == novel, ignorance)
            )
        assert np.mean(gaps) < 0.05

    def test_useless_columns_do_not_count(self, classifier, wine):
        X, rows = (
            part.assign(empty=np.nan, same=3.0, name=part.index.astype(str)) for part in wine[:2]
        )
        model = classifier().fit(X, wine[2])
        assert np.median(model.predict_belief(rows).ignorance) < 0.05
        assert model.predict_belief(rows.assign(same=1e6)).ignorance.min() > 0.5

    def test_masked_cells_and_unused_categories_are_unknown(self, classifier):
        assert (
            classifier().fit([[0], [1]], [0, 1]).predict_belief(np.ma.masked_all((1, 1))).ignorance
            == 1
        )
        model = classifier().fit([["a"], ["b"], ["c"]], [0, 1, 1], [1, 1, 0])
        assert model.predict_belief([["c"]]).ignorance == 1

    def test_gaps_and_unseen_categories_count_by_weight(self, classifier, plots):
        X, y = plots
        model = classifier().fit(X, y)
        share = model.attribute_weights_[0] / model.attribute_weights_.sum()
        for soil in "peat", None:
            assert_close(model.predict_belief(X[:5].assign(soil=soil)).ignorance, share, 1e-3)

    def test_it_can_be_turned_off_and_leaves_predictions_alone(self, regressor, wine):
        X, rows, y, _ = wine
        rows = rows.assign(proline=np.nan, flavanoids=np.nan)
        honest, plain = (regressor(honest_ignorance=flag).fit(X, y) for flag in (True, False))
        assert (plain.predict_belief(rows).ignorance == 0).all()
        assert_close(honest.predict(rows), plain.predict(rows), 0)
        lower, upper = honest.predict_bounds(rows)
        assert (lower <= honest.predict(rows) + 1e-6).all()
        assert (honest.predict(rows) <= upper + 1e-6).all()
        assert_close(upper - lower, 2 * honest.predict_belief(rows).ignorance, 1e-6)
