"""Takes signed bundles to gateways, over ssh or on a USB stick."""
