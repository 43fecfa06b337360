"""Logistic regression on frozen DenseNet-121 at 224: `frozen_densenet.py TABLE OUT.csv`.

The penalty is chosen by five folds of patients. Writes a score per test image and finding.
"""

import sys

import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import StandardScaler

table = pd.read_csv(sys.argv[1])
truth, test = (
    table["label"].str.get_dummies("|").drop(columns="No Finding"),
    table["split"] == "test",
)
network = timm.create_model("densenet121.tv_in1k", pretrained=True, num_classes=0).eval()
transform = timm.data.create_transform(224, crop_pct=1.0)
images = torch.stack([transform(Image.open(file).convert("RGB")) for file in table["image"]])
with torch.inference_mode():
    network.to(memory_format=torch.channels_last)
    features = np.concatenate([network(batch) for batch in images.split(8)])
features = StandardScaler().fit(features[~test]).transform(features)
search = GridSearchCV(
    OneVsRestClassifier(LogisticRegression(max_iter=500)),
    {"estimator__C": [1e-4, 3e-4, 1e-3, 3e-3, 1e-2]},
    scoring="roc_auc",
    cv=GroupKFold(5),
).fit(features[~test], truth[~test], groups=table["patient"][~test])
pd.DataFrame(search.predict_proba(features[test]), columns=truth.columns).to_csv(
    sys.argv[2], index=False
)
