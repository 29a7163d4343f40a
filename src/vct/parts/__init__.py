"""Matching parts: which part of the content is which part of the reference, and what follows."""
