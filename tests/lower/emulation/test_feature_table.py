"""The table of feature by profile in the docs."""

import runpy

from support import ROOT


def test_the_table_is_what_the_compiler_does():
    tool = runpy.run_path(str(ROOT / "tools/generate_feature_table.py"))
    assert tool["table"]() in tool["PAGE"].read_text(), "run tools/generate_feature_table.py"
