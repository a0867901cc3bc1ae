"""Giving the index's tags to other tools: as tables, or as XMP sidecars."""
