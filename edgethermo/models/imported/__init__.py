"""Models that were trained elsewhere, as formulas over signals."""
