"""Compares each profile with what its hardware's driver reports, through Caulk's own discovery.

Usage: python tools/check_profiles.py [--write] [PROFILE]...

The drivers are those of tools/drivers/setup. With --write, the profiles are replaced by the reports.
"""

import argparse
import json
import subprocess
from pathlib import Path

ROOT = Path(__file__).parent.parent
PROFILES = ROOT / "src/caulk/_target/profiles"
HARDWARE = {
    "pi4": "V3D 4.2",
    "pi5": "V3D 7.1",
    "intel-tgl": "Intel Iris Xe",
    "intel-arc": "Intel Arc A770",
    "rx6600": "Radeon RX 6600",
    "rx7900": "Radeon RX 7900",
    "adreno": "Adreno 660",
    "mali": "Mali-G610",
}
_EXPORT = """
from caulk._runtime.drivers.vulkan import discover
from caulk._runtime.drivers.vulkan.capabilities import with_capabilities
from caulk._target import dump_profile
print(dump_profile(with_capabilities(discover()[0])), flush=True)
import os; os._exit(0)  # these drivers crash on teardown
"""


def report_of(name):
    command = [ROOT / "tools/drivers/gpu", name, "python", "-c", _EXPORT]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"{name}: {done.stderr}")
    return json.loads(done.stdout) | {"name": f"{HARDWARE[name]} (profile {name})"}


def facts(record):
    """One line for each, so that two records can be compared as sets."""
    plain = {key: record[key] for key in ("language", "version", "schedule")} | record["limits"]
    return {
        *(f"{key} {value}" for key, value in plain.items()),
        *record["features"],
        *record["capabilities"],
        *map(str, record["matrices"]),
    }


def differences(name):
    stored, reported = facts(json.loads((PROFILES / f"{name}.json").read_text())), facts(report_of(name))
    return [
        *(f"{name}: only the profile has {each}" for each in sorted(stored - reported)),
        *(f"{name}: only the driver has {each}" for each in sorted(reported - stored)),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", metavar="PROFILE")
    parser.add_argument("--write", action="store_true")
    options, is_wrong = parser.parse_args(), False
    for name in options.names or HARDWARE:
        if name not in HARDWARE:
            parser.error(f"choose from {', '.join(HARDWARE)}")
        if options.write:
            (PROFILES / f"{name}.json").write_text(json.dumps(report_of(name), indent=2) + "\n")
        else:
            print("\n".join(found := differences(name)) or f"{name}: agrees", flush=True)
            is_wrong |= bool(found)
    raise SystemExit(is_wrong)


if __name__ == "__main__":
    main()
