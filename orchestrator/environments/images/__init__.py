"""Assembles a cell's image from layers, and sends it to an engine or a registry."""
