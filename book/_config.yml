title: Machine learning with instrumental variables
author: the mliv-nb contributors
copyright: "2027"
only_build_toc_files: true
exclude_patterns: [parts, downloads]

execute:
  execute_notebooks: "off"  # build.py has just executed them, side by side

parse:
  myst_enable_extensions: [colon_fence, deflist, dollarmath]

sphinx:
  extra_extensions: [sphinx.ext.autodoc, sphinx.ext.napoleon, sphinx-mathjax-offline]
  local_extensions:
    mliv_book: _ext
  config:
    autodoc_member_order: bysource
    autodoc_typehints: none
    napoleon_use_ivar: true
    myst_heading_anchors: 3
    html_copy_source: false  # the sources hold the solutions; each lesson links to its student copy
    nb_ipywidgets_js: {}
    html_context: {default_mode: auto}  # the theme logs an error without it
    html_theme_options:
      home_page_in_toc: true
      navbar_persistent: []
      navigation_with_keys: false  # arrow keys belong to the sliders
      use_download_button: false
      search_bar_text: Search this book
