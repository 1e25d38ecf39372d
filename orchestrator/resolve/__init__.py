"""Cells and a platform -> locks, through uv."""
