"""Each recipe for contributors works on today's source."""

import re
import shutil

import pytest
import support

PAGE = (support.ROOT / "docs" / "contributing.md").read_text(encoding="utf-8")
RECIPES = re.findall(r"```diff\n(.*?)```\s*```python\n(.*?)```", PAGE, re.DOTALL)


def apply(diff, package):
    for hunk in re.split(r"^\+\+\+ ", diff, flags=re.MULTILINE)[1:]:
        name, *lines = hunk.splitlines(keepends=True)
        old, new = ("".join(line[1:] for line in lines if line[0] != other) for other in "+-")
        path = package / name.strip()
        path.parent.mkdir(exist_ok=True)
        text = path.read_text(encoding="utf-8") if old else ""
        assert text.count(old) == 1, name
        path.write_text(text.replace(old, new), encoding="utf-8")


@pytest.mark.parametrize("number", range(3), ids=["operator", "emulation", "back end"])
def test_a_recipe(number, tmp_path, script):
    diff, example = RECIPES[number]
    apply(diff, shutil.copytree(support.ROOT / "src" / "caulk", tmp_path / "caulk"))
    script(example, CAULK_DEVICE="check")  # which finds the copy beside it
