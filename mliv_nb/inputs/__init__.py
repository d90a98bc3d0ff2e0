"""From a file, a frame and a formula to clean numeric arrays."""
