"""Reading and writing pictures and masks. Knows no model."""
