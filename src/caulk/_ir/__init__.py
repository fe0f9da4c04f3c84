"""The one intermediate representation: SPIR-V's opcodes inside structured regions."""
