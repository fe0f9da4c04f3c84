"""The Vulkan layer behind `caulk exec`: a C shim inside the program, and a helper process that lowers.

The driver never sees a module that needs what it lacks. One that needs nothing reaches it unchanged, and a
failure refuses one pipeline without ending the program or the helper.
"""
