"""A trained model: its run folder, prediction, saliency and export."""
