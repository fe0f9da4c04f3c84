import numpy as np
import pytest
from foreign_modules import assemble, build, disassemble, invoke, on, run, scratch_file, validate

from caulk import CaulkError, spirv
from caulk._cli import main

# Adds each item's index to binding 0, through a function that another module defines.
KERNEL = """
OpCapability Shader
OpCapability Linkage
OpMemoryModel Logical GLSL450
OpEntryPoint GLCompute %main "main" %index
OpExecutionMode %main LocalSize 8 1 1
OpDecorate %index BuiltIn LocalInvocationIndex
OpDecorate %count LinkageAttributes "count" Import
%void = OpTypeVoid
%int = OpTypeInt 32 0
%int_p = OpTypePointer Input %int
%index = OpVariable %int_p Input
%action = OpTypeFunction %void
%counter = OpTypeFunction %void %int
%count = OpFunction %void None %counter
%amount = OpFunctionParameter %int
OpFunctionEnd
%main = OpFunction %void None %action
%entry = OpLabel
%i = OpLoad %int %index
%call = OpFunctionCall %void %count %i
OpReturn
OpFunctionEnd
"""
# A BufferBlock and unlisted globals, neither of which SPIR-V 1.4 allows.
LIBRARY = """
OpCapability Shader
OpCapability Linkage
OpMemoryModel Logical GLSL450
OpDecorate %count LinkageAttributes "count" Export
OpDecorate %block BufferBlock
OpMemberDecorate %block 0 Offset 0
OpDecorate %total DescriptorSet 0
OpDecorate %total Binding 0
%int = OpTypeInt 32 0
%void = OpTypeVoid
%zero = OpConstant %int 0
%one = OpConstant %int 1
%block = OpTypeStruct %int
%block_p = OpTypePointer Uniform %block
%int_p = OpTypePointer Uniform %int
%private_p = OpTypePointer Private %int
%total = OpVariable %block_p Uniform
%scale = OpVariable %private_p Private %one
%counter = OpTypeFunction %void %int
%count = OpFunction %void None %counter
%amount = OpFunctionParameter %int
%entry = OpLabel
%by = OpLoad %int %scale
%scaled = OpIMul %int %amount %by
%cell = OpAccessChain %int_p %total %zero
%old = OpAtomicIAdd %int %cell %one %zero %scaled
OpReturn
OpFunctionEnd
"""
OPENCL = """
OpCapability Addresses
OpCapability Kernel
OpCapability Linkage
OpCapability Int64
OpMemoryModel Physical64 OpenCL
"""
OPENCL_TYPES = """
%void = OpTypeVoid
%int = OpTypeInt 32 0
%one = OpConstant %int 1
%zero = OpConstant %int 0
%int_p = OpTypePointer CrossWorkgroup %int
%signature = OpTypeFunction %void %int_p
"""
OPENCL_KERNEL = f"""{OPENCL}
OpEntryPoint Kernel %main "kernel" %id
OpDecorate %id BuiltIn GlobalInvocationId
OpDecorate %id LinkageAttributes "__spirv_BuiltInGlobalInvocationId" Import
OpDecorate %bump LinkageAttributes "atomic_bump" Import
{OPENCL_TYPES}
%long = OpTypeInt 64 0
%long3 = OpTypeVector %long 3
%id_p = OpTypePointer Input %long3
%id = OpVariable %id_p Input
%bump = OpFunction %void None %signature
%cell = OpFunctionParameter %int_p
OpFunctionEnd
%main = OpFunction %void None %signature
%data = OpFunctionParameter %int_p
%entry = OpLabel
%ids = OpLoad %long3 %id
%call = OpFunctionCall %void %bump %data
OpReturn
OpFunctionEnd
"""
OPENCL_ATOMICS = f"""{OPENCL}
OpDecorate %bump LinkageAttributes "atomic_bump" Export
{OPENCL_TYPES}
%calls = OpVariable %int_p CrossWorkgroup %zero
%bump = OpFunction %void None %signature
%cell = OpFunctionParameter %int_p
%entry = OpLabel
%old = OpAtomicIAdd %int %cell %one %zero %one
%older = OpAtomicIAdd %int %calls %one %zero %one
OpReturn
OpFunctionEnd
"""


def total_of(code):
    return run(on("swiftshader"), code, [np.zeros(1, np.uint32)])[0][0]


@pytest.mark.parametrize(
    ("kernel", "library"), [("1.0", "1.0"), ("1.4", "1.0"), ("1.6", "1.0"), ("1.0", "1.3")]
)
@pytest.mark.parametrize("order", [1, -1])
def test_vulkan_modules_of_different_versions_link_and_run(kernel, library, order):
    linked = spirv.link([assemble(KERNEL, kernel), assemble(LIBRARY, library)][::order])
    validate(linked)
    assert "{}.{}".format(*spirv.inspect(linked).version) == max(kernel, library)
    assert total_of(linked) == 28


def test_a_1_4_kernel_links_with_a_1_0_library_of_atomics():
    linked = spirv.link([assemble(OPENCL_KERNEL, "1.4"), assemble(OPENCL_ATOMICS, "1.0")])
    validate(linked, "spv1.4")
    report = spirv.inspect(linked)
    assert (report.flavour, report.version, report.imports) == ("opencl", (1, 4), ())
    assert disassemble(linked).count("OpAtomicIAdd") == 2


def test_a_library_can_be_linked_again_and_then_lowered():
    partial = spirv.link([assemble(KERNEL, "1.5")], library=True)
    assert spirv.inspect(partial).imports == ("count",)
    with pytest.raises(CaulkError, match="'count' is imported"):
        spirv.lower(partial, "minimal")
    assert total_of(spirv.lower(spirv.link([partial, assemble(LIBRARY, "1.0")]), "minimal").code) == 28


def test_whole_kernels_link_side_by_side():
    kernels = [build(f"clspv/{name}.spv") for name in ("mix_bits", "gather_rows", "shape_concat")]
    linked = spirv.lower(spirv.link([*kernels, build("int64_vectors.comp", "vulkan1.3")]), "rx6600").code
    validate(linked)
    sizes = {each.name: each.group_size for each in spirv.inspect(linked).entry_points}
    assert (len(sizes), sizes["main"], sizes["mix_bits"]) == (4, (64, 1, 1), (None,) * 3)


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ([KERNEL], "unresolved symbol 'count', imported by module 1"),
        ([KERNEL, LIBRARY, LIBRARY], "duplicate symbol 'count', exported by module 2 and module 3"),
        ([KERNEL, KERNEL, LIBRARY], "duplicate entry point 'main'"),
        (
            [KERNEL, LIBRARY.replace("32 0", "32 1")],
            r"mismatched symbol 'count'.*void\(uint32\).*void\(int32\)",
        ),
        ([KERNEL, OPENCL_ATOMICS], "module 1 is Vulkan-flavour SPIR-V, and module 2 is OpenCL-flavour"),
        ([OPENCL_KERNEL, OPENCL_ATOMICS.replace("Physical64", "Physical32")], "addressing model"),
    ],
)
def test_what_does_not_fit_is_named(texts, message):
    with pytest.raises(CaulkError, match=message):
        spirv.link(map(assemble, texts))


def test_the_command_keeps_its_output_when_it_fails(monkeypatch, capfd):
    kernel, library, output = map(scratch_file, (assemble(KERNEL), assemble(LIBRARY), b"kept"))
    status, _, errors = invoke(main, monkeypatch, capfd, "spirv", "link", kernel, "-o", output)
    assert (status, output.read_bytes()) == (1, b"kept")
    assert f"unresolved symbol 'count', imported by {kernel}" in errors
    assert invoke(main, monkeypatch, capfd, "spirv", "link", kernel, library, "-o", output)[0] == 0
    assert total_of(output.read_bytes()) == 28
