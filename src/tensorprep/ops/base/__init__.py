"""What ops are declared with."""
