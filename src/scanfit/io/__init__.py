"""Files to cases and back: layouts, image readers, annotations and writers."""
