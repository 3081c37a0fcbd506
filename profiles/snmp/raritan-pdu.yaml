device: Raritan PX2, PX3 and PX4; Server Technology PRO3X and PRO4X
checked_against: "PDU2-MIB of 2024-10-07; a recording of a single-phase Raritan PDU"
# An index ends in the sensor type: 1 amps, 4 volts, 5 watts. State -1 is "unavailable".
points:
  # The unit's own total, else the inlet's power if there is no second inlet. Inlets cannot be
  # summed: no column gives a row's sensor type, and power demand is in watts too.
  power:
    - oid: "1.3.6.1.4.1.13742.6.5.1.3.1.4.{unit}.5"
      digits: "1.3.6.1.4.1.13742.6.3.2.5.1.7.{unit}.5"
      unless:
        "1.3.6.1.4.1.13742.6.5.1.3.1.3.{unit}.5": [-1]
      unit: W
    - oid: "1.3.6.1.4.1.13742.6.5.2.3.1.4.{unit}.1.5"
      digits: "1.3.6.1.4.1.13742.6.3.3.4.1.7.{unit}.1.5"
      unless:
        "1.3.6.1.4.1.13742.6.5.2.3.1.3.{unit}.1.5": [-1]
        "1.3.6.1.4.1.13742.6.5.2.3.1.3.{unit}.2.5": [-1, 2, 3, 4, 5, 6]
      unit: W
  # An inlet with two poles is single-phase. Only then is its own current that of a line.
  current_l1:
    - oid: "1.3.6.1.4.1.13742.6.5.2.4.1.4.{unit}.1.1.1"
      digits: "1.3.6.1.4.1.13742.6.3.3.6.1.7.{unit}.1.1.1"
      unless:
        "1.3.6.1.4.1.13742.6.5.2.4.1.3.{unit}.1.1.1": [-1]
      unit: A
    - oid: "1.3.6.1.4.1.13742.6.5.2.3.1.4.{unit}.1.1"
      digits: "1.3.6.1.4.1.13742.6.3.3.4.1.7.{unit}.1.1"
      unless:
        "1.3.6.1.4.1.13742.6.5.2.3.1.3.{unit}.1.1": [-1]
        "1.3.6.1.4.1.13742.6.3.3.3.1.5.{unit}.1": [3, 4, 5]
      unit: A
  current_l2:
    oid: "1.3.6.1.4.1.13742.6.5.2.4.1.4.{unit}.1.2.1"
    digits: "1.3.6.1.4.1.13742.6.3.3.6.1.7.{unit}.1.2.1"
    unless:
      "1.3.6.1.4.1.13742.6.5.2.4.1.3.{unit}.1.2.1": [-1]
      "1.3.6.1.4.1.13742.6.3.3.3.1.5.{unit}.1": [2]
    unit: A
  current_l3:
    oid: "1.3.6.1.4.1.13742.6.5.2.4.1.4.{unit}.1.3.1"
    digits: "1.3.6.1.4.1.13742.6.3.3.6.1.7.{unit}.1.3.1"
    unless:
      "1.3.6.1.4.1.13742.6.5.2.4.1.3.{unit}.1.3.1": [-1]
      "1.3.6.1.4.1.13742.6.3.3.3.1.5.{unit}.1": [2]
    unit: A
  voltage:
    - oid: "1.3.6.1.4.1.13742.6.5.2.4.1.4.{unit}.1.1.4"
      digits: "1.3.6.1.4.1.13742.6.3.3.6.1.7.{unit}.1.1.4"
      unless:
        "1.3.6.1.4.1.13742.6.5.2.4.1.3.{unit}.1.1.4": [-1]
      unit: V
    - oid: "1.3.6.1.4.1.13742.6.5.2.3.1.4.{unit}.1.4"
      digits: "1.3.6.1.4.1.13742.6.3.3.4.1.7.{unit}.1.4"
      unless:
        "1.3.6.1.4.1.13742.6.5.2.3.1.3.{unit}.1.4": [-1]
      unit: V
