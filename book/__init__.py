"""The Jupyter Book: its pages, and the script that builds them."""
