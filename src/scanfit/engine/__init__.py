"""The one training loop, frozen-feature fitting, and checkpoints."""
