"""A building system served by bacpypes3. Usage: building.py UDP_PORT CONTROL_PORT SENSORS

It is also a router to network 2, where station 7 is a CDU. On the control port, each connection gives one line:
`operator 19.5` or `operator none` commands the setpoint at priority 8, and `shift 2` moves every rack's sensor.
The answer is the setpoint's priority array, as JSON.
"""

import asyncio
import json
import sys

from bacpypes3.app import Application
from bacpypes3.local.analog import AnalogInputObject, AnalogValueObject
from bacpypes3.local.binary import BinaryInputObject
from bacpypes3.local.cmd import Commandable
from bacpypes3.local.device import DeviceObject
from bacpypes3.local.networkport import NetworkPortObject
from bacpypes3.primitivedata import Null, Real
from bacpypes3.vlan import VirtualNetwork


class Setpoint(Commandable, AnalogValueObject):
    pass


def device(number, name):
    return DeviceObject(objectIdentifier=("device", number), objectName=name, vendorIdentifier=999)


def analog(kind, number, name, value, units, **more):
    type_name = "analog-input" if kind is AnalogInputObject else "analog-value"
    more = {"eventState": "normal", "outOfService": False, "reliability": "no-fault-detected"} | more
    return kind(
        objectIdentifier=(type_name, number), objectName=name, presentValue=value, units=units, **more
    )


def trunk_port(station):
    return NetworkPortObject(
        objectIdentifier=("network-port", 2),
        objectName="trunk",
        networkType="virtual",
        networkInterfaceName="trunk",
        macAddress=bytes([station]),
        networkNumber=2,
        networkNumberQuality="configured",
        protocolLevel="bacnet-application",
        changesPending=False,
        outOfService=False,
        reliability="no-fault-detected",
    )


async def main():
    udp_port, control_port, count = map(int, sys.argv[1:])
    VirtualNetwork("trunk")
    # With a mask of /32 it has no broadcast address.
    ip_port = NetworkPortObject(
        f"127.0.0.1/32:{udp_port}",
        objectIdentifier=("network-port", 1),
        objectName="ip",
        networkNumber=1,
        networkNumberQuality="configured",
    )
    setpoint = analog(Setpoint, 1, "Supply setpoint", 68.0, "degrees-fahrenheit", relinquishDefault=68.0)
    racks = [
        analog(AnalogInputObject, 101 + index, f"Rack {index + 1}", 20 + index / 100, "degrees-celsius")
        for index in range(count)
    ]
    objects = [
        analog(AnalogInputObject, 1, "Supply", 68.0, "degrees-fahrenheit"),
        analog(AnalogInputObject, 2, "Return", 31.0, "degrees-celsius", reliability="open-loop"),
        analog(AnalogInputObject, 3, "Flow", 1.5, "liters-per-second", outOfService=True),
        analog(AnalogInputObject, 4, "Valve", 42.5, "percent", eventState="high-limit"),
        analog(AnalogValueObject, 2, "Heartbeat", 0.0, "no-units"),
        analog(AnalogValueObject, 3, "Plain setpoint", 20.0, "degrees-celsius"),
        BinaryInputObject(
            objectIdentifier=("binary-input", 1),
            objectName="Leak",
            presentValue="inactive",
            eventState="normal",
            outOfService=False,
        ),
    ]
    flow = analog(AnalogInputObject, 1, "Flow", 2.5, "liters-per-second")
    applications = [
        Application.from_object_list(
            [device(10, "Plant"), ip_port, trunk_port(1), setpoint, *objects, *racks]
        ),
        Application.from_object_list([device(11, "CDU"), trunk_port(7), flow]),
    ]

    async def control(reader, writer):
        match (await reader.readline()).decode().split():
            case ["operator", value]:
                value = Null(()) if value == "none" else Real(float(value))
                await setpoint.write_property("presentValue", value, priority=8)
            case ["shift", degrees]:
                for rack in racks:
                    rack.presentValue += float(degrees)
        writer.write(json.dumps([slot.real for slot in setpoint.priorityArray]).encode())
        writer.close()

    server = await asyncio.start_server(control, "127.0.0.1", control_port)
    try:
        await server.serve_forever()
    finally:
        for application in applications:
            application.close()


if __name__ == "__main__":
    asyncio.run(main())
