"""Each back end turns a program into artefacts."""
