"""Other machines: joining them, checking them, and shipping jobs to them."""
