"""Approximate inverse Hessians. All centre the columns, and are blind to their units."""
