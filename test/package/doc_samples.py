"""The code samples in the manual."""

import re

from bench.paths import ROOT


def samples(page, language):
    """The fenced blocks of one language, in order. Later ones may use earlier ones' names."""
    text = (ROOT / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def pages_with(language):
    """The pages for users, as opposed to contributors, that have samples in a language."""
    pages = ["README.md", *(f"docs/{file.name}" for file in sorted(ROOT.glob("docs/*.md")))]
    return [page for page in pages if samples(page, language) and page != "docs/extending.md"]


def program(page, language, headers):
    """A page's C or C++ samples as the body of one `main`."""
    includes = "".join(f"#include <{header}>\n" for header in headers)
    body = "".join(samples(page, language))
    return includes + "int main() {\n" + re.sub(r"^#include.*", "", body, flags=re.M) + "}\n"
