"""What each of the doctor's checks gives."""

from typing import Literal

State = Literal["on", "off", "FAIL"]
Line = tuple[State, str, str]
"""The state, the subject and the detail."""
