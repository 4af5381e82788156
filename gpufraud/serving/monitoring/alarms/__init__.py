"""When `monitor` raises the alarm. All of it works on arrays, and reads no state."""
