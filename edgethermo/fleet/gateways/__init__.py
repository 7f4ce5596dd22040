"""Talking to gateways over ssh, for `deploy` and `collect`."""
