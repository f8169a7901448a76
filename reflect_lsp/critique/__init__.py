"""Finding faults: the critics, the gate and the driver that schedules them."""
