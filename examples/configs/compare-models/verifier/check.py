"""Passes an answer whose last number is within 0.5% of the expected one."""

import math
import os
import re
import sys
from pathlib import Path

EXPECTED = {"best-pic50": 8.40, "geometric-mean": 40.0, "fold-range": 250.0}

numbers = re.findall(r"\d+(?:\.\d+)?", Path(os.environ["FARADAY_ANSWER"]).read_text())
sys.exit(0 if numbers and math.isclose(float(numbers[-1]), EXPECTED[sys.argv[1]], rel_tol=0.005) else 1)
