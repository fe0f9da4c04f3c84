"""Measurements for `caulk bench`, each beside a peer where there is one."""
