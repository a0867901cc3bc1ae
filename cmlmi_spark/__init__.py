"""Learn an image collection's own vocabulary from loose tags, on Spark."""
