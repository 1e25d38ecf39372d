"""Everything between a request and its result: the stages of a run, and the commands that are made from them."""
