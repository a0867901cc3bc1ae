"""The learners. Each trains on the same job, and gives signals that calibration combines."""
