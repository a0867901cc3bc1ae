"""Region geometry, and one module per extractor."""
