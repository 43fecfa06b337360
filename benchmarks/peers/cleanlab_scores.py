"""cleanlab's doubt in each label of an .npz with `features` and `labels`, printed as JSON.

Its probabilities come from a logistic regression in 5 folds, at each of three penalties.
"""

import json
import sys

import numpy as np
from cleanlab.rank import get_label_quality_scores
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import scale

data, scores = np.load(sys.argv[1]), {}
features, labels = scale(data["features"]), data["labels"]
for c in (0.001, 0.01, 1):
    model = LogisticRegression(C=c, max_iter=500)
    chances = cross_val_predict(model, features, labels, cv=5, method="predict_proba")
    for method in ("self_confidence", "normalized_margin"):
        quality = get_label_quality_scores(labels, chances, method=method)
        scores[f"cleanlab, C={c}, {method}"] = (1 - quality).tolist()
print(json.dumps(scores))
