"""python-site.py PREFIX prints the folder under PREFIX in which this Python looks for packages, or would."""

import site
import sys
from pathlib import Path

lib = Path(sys.argv[1], "lib")
searched = map(Path, [*site.getsitepackages(), site.getusersitepackages()])
usual = lib / f"python{sys.version_info.major}.{sys.version_info.minor}" / "site-packages"
print(next((folder for folder in searched if lib in folder.parents), usual))
