"""Cases to batches: preprocessing and augmentation."""
