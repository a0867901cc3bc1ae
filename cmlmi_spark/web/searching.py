"""Searches, made on threads of their own."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from cmlmi_spark.index.reader import Index, Results

# A search needs arrays as long as the index, and the allocator keeps that memory for each thread
# that has made one. Few threads keep the server small.
_searchers = ThreadPoolExecutor(2, "search")


def search_in_turn(index: Index, query: str, limit: int, **options: Any) -> Results:
    return _searchers.submit(index.search, query, limit, **options).result()
