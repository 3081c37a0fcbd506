device: Vertiv Geist rack PDUs with the V5 tables
checked_against: "VERTIV-V5-MIB of 2020-01-07"
points:
  # Availability is 0 for unavailable and 2 for partly so. The MIB's range ends at 9999 W, so that
  # value may be a clipped one.
  power:
    oid: "1.3.6.1.4.1.21239.5.2.3.1.1.9.{unit}"
    unless: { "1.3.6.1.4.1.21239.5.2.3.1.1.5.{unit}": [0, 2] }
    not_available: [9999]
    unit: W
  # Phase rows do not name their PDU, so they are used only if the agent has no second one.
  # A delta meter (type 1) gives no currents here: its phase currents are not line currents, and
  # the line table tells its rows apart only by name.
  current_l1:
    oid: "1.3.6.1.4.1.21239.5.2.3.2.1.8.1"
    unless:
      "1.3.6.1.4.1.21239.5.2.3.1.1.5.1": [0, 2]
      "1.3.6.1.4.1.21239.5.2.3.1.1.5.2": [0, 1, 2]
      "1.3.6.1.4.1.21239.5.2.3.1.1.6.1": [1]
    scale: 0.01
    unit: A
  current_l2:
    oid: "1.3.6.1.4.1.21239.5.2.3.2.1.8.2"
    unless:
      "1.3.6.1.4.1.21239.5.2.3.1.1.5.1": [0, 2]
      "1.3.6.1.4.1.21239.5.2.3.1.1.5.2": [0, 1, 2]
      "1.3.6.1.4.1.21239.5.2.3.1.1.6.1": [1]
    scale: 0.01
    unit: A
  current_l3:
    oid: "1.3.6.1.4.1.21239.5.2.3.2.1.8.3"
    unless:
      "1.3.6.1.4.1.21239.5.2.3.1.1.5.1": [0, 2]
      "1.3.6.1.4.1.21239.5.2.3.1.1.5.2": [0, 1, 2]
      "1.3.6.1.4.1.21239.5.2.3.1.1.6.1": [1]
    scale: 0.01
    unit: A
  voltage:
    oid: "1.3.6.1.4.1.21239.5.2.3.2.1.4.1"
    unless:
      "1.3.6.1.4.1.21239.5.2.3.1.1.5.1": [0, 2]
      "1.3.6.1.4.1.21239.5.2.3.1.1.5.2": [0, 1, 2]
    scale: 0.1
    unit: V
