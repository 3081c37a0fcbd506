device: Server Technology PDUs with the Sentry3 tables
checked_against: "Sentry3-MIB of 2016-01-25; a recording of a CW-24V2 with a link unit (current and voltage only)"
points:
  # The tower's power. systemTotalPower would include the linked towers.
  power: { oid: "1.3.6.1.4.1.1718.3.2.1.1.11.{unit}", unit: W }
  current_l1: { oid: "1.3.6.1.4.1.1718.3.2.2.1.7.{unit}.1", scale: 0.01, unit: A }
  # A feed is a line or a separate cord. Only a tower with three feeds is taken as three-phase.
  current_l2:
    oid: "1.3.6.1.4.1.1718.3.2.2.1.7.{unit}.2"
    unless: { "1.3.6.1.4.1.1718.3.2.1.1.5.{unit}": [1, 2, 4] }
    scale: 0.01
    unit: A
  current_l3:
    oid: "1.3.6.1.4.1.1718.3.2.2.1.7.{unit}.3"
    unless: { "1.3.6.1.4.1.1718.3.2.1.1.5.{unit}": [1, 2, 4] }
    scale: 0.01
    unit: A
  voltage: { oid: "1.3.6.1.4.1.1718.3.2.2.1.11.{unit}.1", scale: 0.1, unit: V }
