"""Which of the user's files reach a build or the tests, and a run's own copies of them."""
