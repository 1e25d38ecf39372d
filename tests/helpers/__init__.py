"""What the tests share: a project to run mlmatrix in, a package index, and the places where tasks run."""
