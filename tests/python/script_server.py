"""Runs each script that comes on standard input, so that what they import is imported once. See harness.py."""

import io
import json
import os
import sys
import traceback
from contextlib import redirect_stdout

for request in sys.stdin:
    script, arguments, folder = json.loads(request)
    os.chdir(folder)
    sys.argv[1:] = arguments
    printed, error = io.StringIO(), None
    try:
        with redirect_stdout(printed):
            exec(script, {})
    except Exception:
        error = traceback.format_exc()
    print(json.dumps([printed.getvalue(), error]), flush=True)
