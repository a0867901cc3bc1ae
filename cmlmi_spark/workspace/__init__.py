"""What is stored: schemas, versions and commits."""
