"""Critics find faults, the driver schedules them, and the gate decides what is shown."""
