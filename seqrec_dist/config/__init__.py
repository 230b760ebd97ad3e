"""All settings: their schema, what the user gave, and the checks."""
