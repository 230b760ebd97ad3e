"""The row-sharded item table and its optimizer."""
