"""Plumbing that knows nothing of matrices: files, tables and memos."""
