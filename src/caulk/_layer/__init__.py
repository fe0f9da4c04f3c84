"""The Vulkan layer behind `caulk exec`: a C shim inside the program, and a helper process that lowers."""
