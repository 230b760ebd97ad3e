"""Reads a raw log, whatever its form, into clean events."""
