"""The settings of `make docs`."""

project = html_title = "fastperc"
html_theme = "furo"
html_show_copyright = False
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3  # so that a link to a section is checked too

default_role = "literal"  # the docstrings put names between single backticks
templates_path = ["templates"]
autodoc_typehints = "none"
napoleon_google_docstring = False
napoleon_custom_sections = [("Attributes", "params_style")]  # which takes several names to a line
napoleon_use_rtype = False
