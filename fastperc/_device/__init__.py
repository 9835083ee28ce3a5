"""Sums over dense rows on a device, by the array API. Only model-sized results come back."""
