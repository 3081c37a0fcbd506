device: APC and Schneider Electric UPSs with the PowerNet tables
checked_against: "PowerNet-MIB 4.5.2; a recording of a Galaxy VS"
points:
  power: { oid: "1.3.6.1.4.1.318.1.1.1.4.2.8.0", unit: W }
  current_l1:
    - { oid: "1.3.6.1.4.1.318.1.1.1.9.3.3.1.4.1.1", scale: 0.1, unit: A }
    # 4294967295 is -1 in a Gauge.
    - { oid: "1.3.6.1.4.1.318.1.1.1.4.3.4.0", not_available: [4294967295], scale: 0.1, unit: A }
  # Orientation 2 is single phase. 3 is split phase, whose third row is not a line.
  current_l2:
    oid: "1.3.6.1.4.1.318.1.1.1.9.3.3.1.4.1.2"
    unless: { "1.3.6.1.4.1.318.1.1.1.9.3.2.1.3.1": [2] }
    scale: 0.1
    unit: A
  current_l3:
    oid: "1.3.6.1.4.1.318.1.1.1.9.3.3.1.4.1.3"
    unless: { "1.3.6.1.4.1.318.1.1.1.9.3.2.1.3.1": [2, 3] }
    scale: 0.1
    unit: A
  voltage:
    # A Galaxy VS gives volts between lines here, though its orientation says to neutral.
    - { oid: "1.3.6.1.4.1.318.1.1.1.9.3.3.1.3.1.1", unit: V }
    - { oid: "1.3.6.1.4.1.318.1.1.1.4.2.1.0", not_available: [4294967295], unit: V }
  # A battery test (15) is not a loss of mains.
  on_battery: { oid: "1.3.6.1.4.1.318.1.1.1.4.1.1.0", is: [3], not_available: [1] }
  # Software, switched, hardware-failure and emergency bypass; not ECO (13) or eConversion (20).
  on_bypass: { oid: "1.3.6.1.4.1.318.1.1.1.4.1.1.0", is: [6, 9, 10, 16], not_available: [1] }
  # Asleep, off or rebooting. The MIB does not say whether the output is live in the standby,
  # power-saving, spot, active-load and charger-only modes.
  off:
    oid: "1.3.6.1.4.1.318.1.1.1.4.1.1.0"
    is: [5, 7, 8, 11]
    not_available: [1, 14, 17, 18, 19, 21, 22, 23, 24, 25, 26]
