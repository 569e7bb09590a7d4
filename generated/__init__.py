"""The catalog's modules, ready made. Rebuild them with `python -m expfam_sym.cli.rebuild`."""
