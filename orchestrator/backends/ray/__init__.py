"""Tasks on an existing Ray cluster. Ray only places them: each runs in its own container or virtual environment."""
