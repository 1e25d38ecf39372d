"""A program that calls the API on Ray, twice at once and then again. It prints what the calls have left changed."""

import faulthandler
import json
import os
import sys
import threading

from orchestrator.api import Matrix


def process_state():
    return {
        "variables": dict(os.environ),
        "threads": threading.active_count(),
        "hooks": (sys.excepthook, faulthandler.is_enabled()),
    }


def main():
    matrix, before, doctors = Matrix(), process_state(), []

    def call_doctor_during_the_run(event):
        if getattr(event, "text", "").startswith("running on") and not doctors:
            doctors.append(matrix.doctor(backend="ray"))

    result = matrix.run(backend="ray", out=sys.argv[1], progress=call_doctor_during_the_run)
    doctors.append(matrix.doctor(backend="ray"))
    after = process_state()
    answer = {
        "verdict": result.verdict,
        "doctors": [doctor.ok for doctor in doctors],
        "changed": [name for name in before if before[name] != after[name]],
        "is_connected": sys.modules["ray"].is_initialized(),
    }
    print(json.dumps(answer))


main()
