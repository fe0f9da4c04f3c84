"""Writes src/caulk/_spirv/optional.json, which says how a Vulkan device offers each optional capability.

Usage: python tools/generate_capability_table.py REGISTRY/vk.xml
"""

import json
import re
import sys
from pathlib import Path
from xml.etree.ElementTree import Element, parse

from generate_vulkan_api import Registry, for_vulkan, name_of

from caulk._lower.foreign.capabilities import FEATURES_BY_CAPABILITY
from caulk._spirv import grammar
from caulk._spirv.capabilities import DERIVED

OUTPUT = Path(__file__).parent.parent / "src/caulk/_spirv/optional.json"
ON_EVERY_DEVICE = {"VK_VERSION_1_0", "VK_VERSION_1_1"}


def offer(registry: Registry, enable: Element) -> list[object]:
    """The fields of an `Offer`. A property is not looked at, so its extension stands for it."""
    sources = (enable.get("requires") or enable.get("version") or enable.attrib["extension"]).split(",")
    if not (name := enable.get("struct")):
        return [sources]
    while alias := registry.types[name].get("alias"):
        name = alias
    members = for_vulkan(registry.types[name].findall("member"))
    switches = [name_of(each) for each in members if each.findtext("type") == "VkBool32"]
    tag = members[0].get("values", "VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2")
    of_a_version = re.search(r"Vulkan1(\d)", name)
    since = f"VK_VERSION_1_{max(int(of_a_version[1]), 2) if of_a_version else 0}"
    return [sources, registry.constants[tag], switches.index(enable.attrib["feature"]), since]


def main(path: Path) -> None:
    registry, known, table = Registry(path), grammar.by_name("Capability"), {}
    for entry in parse(path).findall("spirvcapabilities/spirvcapability"):
        if name_of(entry) in known and ON_EVERY_DEVICE.isdisjoint(each.get("version") for each in entry):
            name = grammar.by_number("Capability")[known[name_of(entry)].number].name
            table.setdefault(name, []).extend(offer(registry, each) for each in entry)
    names = sorted(table.keys() - DERIVED - FEATURES_BY_CAPABILITY.keys())
    OUTPUT.write_text("{\n" + ",\n".join(f'"{name}": {json.dumps(table[name])}' for name in names) + "\n}\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
