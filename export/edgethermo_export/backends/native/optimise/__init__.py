"""From maps and calls to ordered code, with its values placed in memory."""
