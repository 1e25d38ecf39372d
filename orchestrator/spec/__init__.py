"""matrix.yaml -> validated model -> cells. Nothing here uses the network: release lists are passed in."""
