"""What runs inside a sandbox. Standard library only, Python 3.8 and later.

Every query waits for this package to start, and on a layered file system `import json` or `import typing` costs more
than all the rest. So it keeps to built-in modules (`_signal`, not `signal`), and imports others only when needed.
"""

# Each module's text, by name. The loader fills it in.
SOURCES: "dict[str, str]" = {}
