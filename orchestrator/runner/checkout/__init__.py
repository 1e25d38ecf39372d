"""Makes sure that the tests import the installed project, and not its source in the working directory."""
