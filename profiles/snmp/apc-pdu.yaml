device: APC rack PDUs with the rPDU2 tables
checked_against: "PowerNet-MIB 4.5.2; recordings of an AP8641 and an AP7902B"
# {unit} is the PDU's numeric ID, which a user can change, so rows are found by ID and not by position.
points:
  power:
    oid: "1.3.6.1.4.1.318.1.1.26.4.3.1.5"
    where: { "1.3.6.1.4.1.318.1.1.26.4.3.1.2": "{unit}" }
    scale: 10
    unit: W
  current_l1:
    oid: "1.3.6.1.4.1.318.1.1.26.6.3.1.5"
    where: { "1.3.6.1.4.1.318.1.1.26.6.3.1.2": "{unit}", "1.3.6.1.4.1.318.1.1.26.6.3.1.3": 1 }
    scale: 0.1
    unit: A
  current_l2:
    oid: "1.3.6.1.4.1.318.1.1.26.6.3.1.5"
    where: { "1.3.6.1.4.1.318.1.1.26.6.3.1.2": "{unit}", "1.3.6.1.4.1.318.1.1.26.6.3.1.3": 2 }
    scale: 0.1
    unit: A
  current_l3:
    oid: "1.3.6.1.4.1.318.1.1.26.6.3.1.5"
    where: { "1.3.6.1.4.1.318.1.1.26.6.3.1.2": "{unit}", "1.3.6.1.4.1.318.1.1.26.6.3.1.3": 3 }
    scale: 0.1
    unit: A
  voltage:
    oid: "1.3.6.1.4.1.318.1.1.26.6.3.1.6"
    where: { "1.3.6.1.4.1.318.1.1.26.6.3.1.2": "{unit}", "1.3.6.1.4.1.318.1.1.26.6.3.1.3": 1 }
    unit: V
