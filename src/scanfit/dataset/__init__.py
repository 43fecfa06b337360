"""Which case goes where: patients, copies, splits and the audit."""
