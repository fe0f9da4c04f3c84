"""Tiles: small matrices that belong to a whole group, and are spread over its items' registers.

In one kernel, a tile's shape decides its layout, so tiles of one shape combine without moving.
"""
