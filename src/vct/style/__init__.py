"""All that goes beyond the paper, as stages and as hooks for its loop."""
