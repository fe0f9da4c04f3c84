"""The one intermediate representation: SPIR-V's opcodes inside structured regions.

A pass builds a new module and leaves its input untouched. `validator` lists what every module must satisfy,
and `opcodes` holds all that a pass may assume of an instruction.
"""
