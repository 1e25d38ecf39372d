"""A lock -> an image, a virtual environment, or tools beside an existing interpreter."""
