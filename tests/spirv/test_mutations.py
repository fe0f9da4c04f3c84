"""Whatever is done to a valid module, the answer is a result or a CaulkError."""

import random
from collections import Counter

import numpy as np
import pytest
from foreign_modules import build

from caulk import CaulkError, spirv
from caulk._spirv.binary import Id, decode, encode

SOURCES = [
    "clspv/gather_rows.spv",
    "slang/timestamps.spv",
    "int64_opcodes.spvasm",
    "int64_pointers.spvasm",
    "int64_addresses.comp",
    "int64_specialised.comp",
    "int64_uniform_layout.comp",
    "atomic_extremes.comp",
    "narrow_neighbours.comp",
]
ACTIONS = (
    lambda code: spirv.lower(code, "pi5").code,
    lambda code: spirv.lower(code, "minimal").code,
    lambda code: spirv.inspect(code, "pi4"),
    lambda code: spirv.link([code, build("int64_image.comp", "vulkan1.3").replace(b"main", b"also")]),
)


def change_a_word(code, rng):
    words = np.frombuffer(code, np.uint32).copy()
    at = rng.randrange(1, len(words))
    words[at] = rng.choice([words[at] ^ np.uint32(1 << rng.randrange(32)), rng.choice(words), 0, 2**32 - 1])
    return words.tobytes()


def cut(code, rng):
    start = 4 * rng.randrange(len(code) // 4)
    return code[:start] + code[start + rng.choice([4, 16, len(code)]) :]


def change_an_instruction(code, rng):
    """Keeps the encoding sound, so that the damage reaches the passes."""
    binary = decode(code)
    statements = binary.statements
    at, to = (rng.randrange(len(statements)) for _ in range(2))
    chosen = statements[at]
    alike = [each for each in statements if each.op == chosen.op]
    match rng.randrange(4):
        case 0:
            statements.insert(to, statements.pop(at))
        case 1:
            statements[at] = chosen._replace(
                type=chosen.type and rng.choice([each.type for each in statements if each.type])
            )
        case 2:
            statements[at] = chosen._replace(operands=rng.choice(alike).operands)
        case 3:
            other = rng.choice([each.result for each in statements if each.result])
            operands = (
                Id(other) if type(each) is Id and rng.random() < 0.5 else each for each in chosen.operands
            )
            statements[at] = chosen._replace(operands=tuple(operands))
    return encode(binary)


@pytest.mark.timeout(120)
@pytest.mark.parametrize("source", SOURCES)
def test_a_mutated_module_ends_in_a_result_or_an_error(source):
    rng, code, outcomes = random.Random(source), build(source), Counter()
    for _ in range(150):
        mutated = rng.choice([change_a_word, cut, change_an_instruction, change_an_instruction])(code, rng)
        try:
            rng.choice(ACTIONS)(mutated)
            outcomes["result"] += 1
        except CaulkError:
            outcomes["error"] += 1
    assert min(outcomes["result"], outcomes["error"]) > 10
