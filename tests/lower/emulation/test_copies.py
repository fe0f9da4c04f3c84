"""OpCopyMemory, which each emulation of a type replaces with a load and a store."""

import pytest
from foreign_modules import assemble, disassemble, validate

import caulk.spirv

COPY = """
OpCapability Shader
OpCapability VulkanMemoryModel
{capabilities}
OpMemoryModel Logical Vulkan
OpEntryPoint GLCompute %main "main" %buffer %shared
OpExecutionMode %main LocalSize 1 1 1
OpDecorate %block Block
OpMemberDecorate %block 0 Offset 0
OpDecorate %buffer DescriptorSet 0
OpDecorate %buffer Binding 0
%void = OpTypeVoid
%signature = OpTypeFunction %void
%word = OpTypeInt 32 0
%number = OpTypeInt {width} 0
%vector = OpTypeVector %number 4
%block = OpTypeStruct %vector
%block_pointer = OpTypePointer StorageBuffer %block
%buffer_pointer = OpTypePointer StorageBuffer %vector
%shared_pointer = OpTypePointer Workgroup %vector
%buffer = OpVariable %block_pointer StorageBuffer
%shared = OpVariable %shared_pointer Workgroup
%zero = OpConstant %word 0
%group = OpConstant %word 2
%queue = OpConstant %word 5
%main = OpFunction %void None %signature
%start = OpLabel
%source = OpAccessChain %buffer_pointer %buffer %zero
OpCopyMemory %shared %source MakePointerAvailable|MakePointerVisible|NonPrivatePointer %group %queue
OpReturn
OpFunctionEnd
"""


@pytest.mark.parametrize(
    ("width", "capabilities"), [(8, ["Int8", "StorageBuffer8BitAccess"]), (64, ["Int64"])]
)
def test_each_half_of_a_copy_keeps_its_own_scope(width, capabilities):
    declared = "\n".join(f"OpCapability {name}" for name in capabilities)
    code = assemble(COPY.format(width=width, capabilities=declared), "1.5")
    validate(code)
    lowered = caulk.spirv.lower(code, "pi5").code
    validate(lowered)
    text = disassemble(lowered)
    assert "MakePointerVisible|NonPrivatePointer %uint_5" in text
    assert "MakePointerAvailable|NonPrivatePointer %uint_2" in text
