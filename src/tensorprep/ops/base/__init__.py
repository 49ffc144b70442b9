"""The base classes and parameter types with which ops are declared."""
