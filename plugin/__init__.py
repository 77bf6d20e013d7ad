"""The pytest plugin: it collects the claims, gathers their findings and applies the gate.

A claim is a test whose result is a verdict, and a finding is that verdict with its estimates. The
gate fails a run whose findings or model differ too much from those in accepted.json.

A run passes through these files in turn:

1. hooks.py adds the options, and discovery.py decides whether the run has claims at all.
2. running.py, in every process, opens the studies (opening.py), parametrises the claims
   (parameters.py), and attaches each claim's finding to its test report (messages.py).
3. controller.py, in the main process alone, gathers those findings. At the end it applies each
   study's gate (gate.py) and writes its report (concluding.py).
"""
