"""Sums over rows, wherever they are. Only model-sized results come out."""
