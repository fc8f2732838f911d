"""Confidence intervals and escaped user text. Imports nothing, so every entry point can use it."""

Z_95 = 1.96


def format_interval(
    value: float, low: float, high: float, number_format: str = ".6g", is_exact: bool | None = None
) -> str:
    """Return "12.3 (95%: 12.1 to 12.6)", or "12.3 (exact)". By default, zero width means exact."""
    if low == high if is_exact is None else is_exact:
        return f"{value:{number_format}} (exact)"
    return f"{value:{number_format}} (95%: {low:{number_format}} to {high:{number_format}})"


def escape_control_characters(text: str) -> str:
    """Escape control characters, so that user text cannot send commands to a terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
