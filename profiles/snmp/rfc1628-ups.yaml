device: UPSs with the standard UPS-MIB
checked_against: "UPS-MIB (RFC 1628); recordings of an Eaton 93E and a Huawei UPS5000"
# These are the RFC's scales. The recorded UPS5000 does not keep to them: it reads 34 W at 2199 V.
points:
  power: { oid: "1.3.6.1.2.1.33.1.4.4.1.4", sum: true, count: "1.3.6.1.2.1.33.1.4.3.0", unit: W }
  current_l1: { oid: "1.3.6.1.2.1.33.1.4.4.1.3.1", scale: 0.1, unit: A }
  current_l2: { oid: "1.3.6.1.2.1.33.1.4.4.1.3.2", scale: 0.1, unit: A }
  current_l3: { oid: "1.3.6.1.2.1.33.1.4.4.1.3.3", scale: 0.1, unit: A }
  voltage: { oid: "1.3.6.1.2.1.33.1.4.4.1.2.1", unit: V }
  on_battery: { oid: "1.3.6.1.2.1.33.1.4.1.0", is: [5], not_available: [1] }
  on_bypass: { oid: "1.3.6.1.2.1.33.1.4.1.0", is: [4], not_available: [1] }
  off: { oid: "1.3.6.1.2.1.33.1.4.1.0", is: [2], not_available: [1] }
