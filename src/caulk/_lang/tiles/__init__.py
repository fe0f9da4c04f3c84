"""Tiles: small matrices that belong to a whole group, and are spread over its items' registers."""
