"""The papers' own choices, as configuration tables."""

NET = {"loss": "mse", "scaling": "min-max", "average_weights": False, "linear_path": False, "calendar": False}
FAMILY = NET | {"changes": False, "daily_shape": False}
TREES = {"loss": "squared", "row_share": 1, "feature_share": 1, "min_leaf": 1, "bins": 256}
STACK = {"changes": False, "arima": {"order": [1, 1, 2]}, "lstm": NET, "xgboost": TREES}
