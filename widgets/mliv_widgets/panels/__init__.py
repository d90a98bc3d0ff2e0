"""The lessons' panels, one package for each family of methods."""
