"""Ways to get a member of a model: a head on frozen features, or a trained network."""
