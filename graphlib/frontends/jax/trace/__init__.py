"""Traces a program to a jaxpr, and sorts its equations into the layers and calls that made them."""
