"""Many fits of one model's settings, side by side."""
