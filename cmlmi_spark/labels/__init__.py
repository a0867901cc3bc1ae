"""Labels, from wherever people keep them, as one table with a row for each image."""
