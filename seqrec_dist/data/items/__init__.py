"""The table of `data.items`: reading it, understanding its columns, and a vector for each item's content."""
