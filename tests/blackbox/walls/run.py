"""`run.py PROMISE KERNEL` judges that promise's trials. With a trial's name too, it is the part in the jail."""

import importlib
import json
import os
import sys

sys.dont_write_bytecode = True
promise, kernel, *inside = sys.argv[1:]
importlib.import_module(promise)
trials = importlib.import_module("harness").TRIALS
if inside:
    print(json.dumps(next(trial for trial in trials if [trial.name] == inside).make_all(kernel)))
    sys.exit()

assert os.path.isdir("/opt/world"), "these attempts are for the test world only"
importlib.import_module("fixtures").move_in()
verdicts = []
for trial in trials:
    if kernel in ("whole_kernel", *trial.masked) or (kernel == "container" and trial.jailed):
        for verdict, line in trial.judge(promise, kernel):
            print(f"{verdict}: {promise}: {line}", flush=True)
            verdicts.append(verdict)
sys.exit(set(verdicts) - {"works"} != {"held"})
