"""MkDocs hooks that lay the site out like the repository, so that a link works in both or fails the build."""

import posixpath
import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parent.parent.parent


def on_files(files, config):
    """Moves the manual under docs/, and adds the README and each file that a page links to."""
    pending = ["README.md"]
    for file in list(files):
        if file.src_dir == config.docs_dir:
            files.remove(file)
            pending.append(f"docs/{file.src_uri}")
    while pending:
        path = pending.pop()
        if path in files.src_uris or path.startswith("../") or not (ROOT / path).is_file():
            continue  # MkDocs reports a link to what is missing
        files.append(file := File(path, str(ROOT), config.site_dir, config.use_directory_urls))
        if file.is_documentation_page():
            for target in re.findall(r"\]\(([^)#:]+)[)#]", file.content_string):
                pending.append(posixpath.normpath(posixpath.join(posixpath.dirname(path), target)))
    return files


def on_page_markdown(markdown, **_):
    """GitHub needs a bar escaped in a table's code, where Python-Markdown would show the backslash."""
    return re.sub(r"`[^`\n]+`", lambda code: code[0].replace(r"\|", "|"), markdown)
