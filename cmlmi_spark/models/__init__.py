"""The cascade, Mix-Hier and their fusion."""
