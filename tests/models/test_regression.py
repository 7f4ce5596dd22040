"""The one ridge regression."""

import numpy as np
import pytest

from edgethermo.regression import Ridge


@pytest.mark.parametrize("size", [1, 1e20], ids=["per unit", "watts squared"])
def test_a_line_is_found_whatever_the_size_of_its_features(size):
    values = np.random.default_rng(0).random((500, 2), np.float32)
    truth, features = values @ [3, -2] + 40, values * np.array([size, 1], np.float32)
    assert Ridge(features).fit(truth, 1e-6).predict(features) == pytest.approx(truth, abs=1e-3)
