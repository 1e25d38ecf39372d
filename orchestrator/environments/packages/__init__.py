"""Downloads, builds and unpacks the wheels that images and virtual environments are made from."""
