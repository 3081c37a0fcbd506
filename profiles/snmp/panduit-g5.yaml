device: Panduit G5 PDUs
checked_against: "PANDUIT-MIB of 2023-07-24"
points:
  power: { oid: "1.3.6.1.4.1.19536.10.1.2.1.1.5.{unit}", unit: W }
  # Current types: 1 single phase, 2 neutral, 3 to 5 the lines.
  current_l1:
    oid: "1.3.6.1.4.1.19536.10.1.2.2.1.11.{unit}"
    where: { "1.3.6.1.4.1.19536.10.1.2.2.1.9.{unit}": [1, 3] }
    scale: 0.01
    unit: A
  current_l2:
    oid: "1.3.6.1.4.1.19536.10.1.2.2.1.11.{unit}"
    where: { "1.3.6.1.4.1.19536.10.1.2.2.1.9.{unit}": 4 }
    scale: 0.01
    unit: A
  current_l3:
    oid: "1.3.6.1.4.1.19536.10.1.2.2.1.11.{unit}"
    where: { "1.3.6.1.4.1.19536.10.1.2.2.1.9.{unit}": 5 }
    scale: 0.01
    unit: A
  voltage: { oid: "1.3.6.1.4.1.19536.10.1.2.2.1.3.{unit}.1", scale: 0.1, unit: V }
