device: Server Technology PDUs with the Sentry4 tables
checked_against: "Sentry4-MIB of 2017-06-15"
points:
  power:
    oid: "1.3.6.1.4.1.1718.4.1.3.3.1.3.{unit}"
    sum: true
    count: "1.3.6.1.4.1.1718.4.1.2.2.1.30.{unit}"
    unit: W
  current_l1: { oid: "1.3.6.1.4.1.1718.4.1.4.3.1.3.{unit}.1.1", scale: 0.01, unit: A }
  # On a cord with one phase, a second line is only the return of the first.
  current_l2:
    oid: "1.3.6.1.4.1.1718.4.1.4.3.1.3.{unit}.1.2"
    unless: { "1.3.6.1.4.1.1718.4.1.3.2.1.21.{unit}.1": [1] }
    scale: 0.01
    unit: A
  current_l3:
    oid: "1.3.6.1.4.1.1718.4.1.4.3.1.3.{unit}.1.3"
    unless: { "1.3.6.1.4.1.1718.4.1.3.2.1.21.{unit}.1": [1] }
    scale: 0.01
    unit: A
  voltage: { oid: "1.3.6.1.4.1.1718.4.1.5.3.1.3.{unit}.1.1", scale: 0.1, unit: V }
