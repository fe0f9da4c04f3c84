"""onnxruntime's interface: the session, its feeds and its I/O binding; and comparison with onnxruntime.

Feeds are checked here, and a session's calls take turns here, so that tracing need do neither.
"""
