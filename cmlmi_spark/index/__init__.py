"""The keyword index: postings, queries and export."""
