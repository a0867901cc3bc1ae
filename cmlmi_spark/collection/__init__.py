"""The user's files: listing, decoding and labels."""
