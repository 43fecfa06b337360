"""Readers, layouts, splits, audit, preprocessing, cache and augmentation."""
