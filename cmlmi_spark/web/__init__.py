"""The gallery, its JSON API, and the report on a model."""
