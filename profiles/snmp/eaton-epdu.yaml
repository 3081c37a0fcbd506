device: Eaton ePDUs
checked_against: "EATON-EPDU-MIB of 2023-03-31"
first_unit: 0
points:
  power:
    - oid: "1.3.6.1.4.1.534.6.6.7.3.5.1.4.{unit}"
      sum: true
      count: "1.3.6.1.4.1.534.6.6.7.1.2.1.20.{unit}"
      unit: W
    # Models without the table of totals have a row of type 4, "total", among the phases.
    - oid: "1.3.6.1.4.1.534.6.6.7.3.4.1.4.{unit}"
      where: { "1.3.6.1.4.1.534.6.6.7.3.4.1.2.{unit}": 4 }
      sum: true
      count: "1.3.6.1.4.1.534.6.6.7.1.2.1.20.{unit}"
      unit: W
  # Current types: 1 single phase, 2 neutral, 3 to 5 the lines.
  current_l1:
    oid: "1.3.6.1.4.1.534.6.6.7.3.3.1.4.{unit}.1"
    where: { "1.3.6.1.4.1.534.6.6.7.3.3.1.2.{unit}.1": [1, 3] }
    scale: 0.001
    unit: A
  current_l2:
    oid: "1.3.6.1.4.1.534.6.6.7.3.3.1.4.{unit}.1"
    where: { "1.3.6.1.4.1.534.6.6.7.3.3.1.2.{unit}.1": 4 }
    scale: 0.001
    unit: A
  current_l3:
    oid: "1.3.6.1.4.1.534.6.6.7.3.3.1.4.{unit}.1"
    where: { "1.3.6.1.4.1.534.6.6.7.3.3.1.2.{unit}.1": 5 }
    scale: 0.001
    unit: A
  voltage: { oid: "1.3.6.1.4.1.534.6.6.7.3.2.1.3.{unit}.1.1", scale: 0.001, unit: V }
