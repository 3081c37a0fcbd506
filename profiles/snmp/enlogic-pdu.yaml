device: Enlogic PDUs
checked_against: "ENLOGIC-PDU-MIB of 2015-06-18; ENLOGIC-PDU2-MIB of 2020-05-21; a recording of a single-phase PDU (current and voltage only)"
points:
  power: { oid: "1.3.6.1.4.1.38446.1.2.4.1.4.{unit}", unit: W }
  # Rows 1 to 3 are the lines. Rows 4 to 6 are the phases of a delta.
  current_l1: { oid: "1.3.6.1.4.1.38446.1.3.4.1.5.{unit}.1", scale: 0.01, unit: A }
  current_l2: { oid: "1.3.6.1.4.1.38446.1.3.4.1.5.{unit}.2", scale: 0.01, unit: A }
  current_l3: { oid: "1.3.6.1.4.1.38446.1.3.4.1.5.{unit}.3", scale: 0.01, unit: A }
  voltage: { oid: "1.3.6.1.4.1.38446.1.3.4.1.6.{unit}.1", unit: V }
