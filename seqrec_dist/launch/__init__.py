"""Starting the workers. Only this package imports Ray."""
