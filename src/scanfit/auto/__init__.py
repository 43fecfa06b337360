"""The planner: times the hardware, tries, chooses and combines."""
