import pickle

import numpy as np
import pytest

import gpumodel
from tests.helpers.running import PLAIN_NET, RATES
from tests.helpers.small_nets import DEVICE, cfg, images

pytest.importorskip("sklearn")
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

X, NUMBERS = images(120)
Y = np.array(["red", "green", "blue"])[NUMBERS]


def classifier(**more):
    return gpumodel.ConvNetClassifier(cfg(PLAIN_NET), cfg(RATES), epochs=4, minibatch=8, **DEVICE | more)


def test_images_with_named_classes_in_cross_validation():
    assert cross_val_score(classifier(), X, Y, cv=2).min() > 0.8


def test_flat_rows_give_the_same_net_and_a_pickle_predicts_the_same():
    shaped, flat = classifier().fit(X, Y), clone(classifier(image_shape=(8, 8, 3))).fit(X.reshape(120, -1), Y)
    probabilities = pickle.loads(pickle.dumps(flat)).predict_proba(X.reshape(120, -1))
    np.testing.assert_array_equal(probabilities, shaped.predict_proba(X))
    assert flat.classes_.tolist() == flat.model_.class_names == ["blue", "green", "red"]
    with pytest.raises(ValueError, match="image_shape"):
        classifier(image_shape=(8, 8)).fit(X, Y)


def test_a_grid_search_over_a_pipeline_with_a_starter_net():
    pipeline = make_pipeline(StandardScaler(), gpumodel.ConvNetClassifier(epochs=3, minibatch=8, **DEVICE))
    grid = {"convnetclassifier__options": [{"set": "*.frozen=true"}, None]}
    search = GridSearchCV(pipeline, grid, cv=2).fit(X.reshape(120, -1), 10 * NUMBERS - 5)
    assert search.best_params_ == {"convnetclassifier__options": None} and search.best_score_ > 0.8


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learns_own_checks():
    results = check_estimator(gpumodel.ConvNetClassifier(epochs=5, **DEVICE))
    assert sum(result["status"] == "passed" for result in results) > 40
