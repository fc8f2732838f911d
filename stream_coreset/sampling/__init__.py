"""Sensitivities, the draw, and the papers' constructions."""
