"""A small collection that needs no download, for trying the whole job."""
