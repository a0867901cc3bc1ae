"""From scores to probabilities and thresholds, by out-of-fold evidence."""
