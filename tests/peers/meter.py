"""A meter served by pymodbus, which also lays out the registers. Usage: meter.py PORT KILOWATTS FRAMING"""

import sys

from pymodbus import FramerType
from pymodbus.client import ModbusTcpClient
from pymodbus.datastore import ModbusDeviceContext, ModbusServerContext, ModbusSparseDataBlock
from pymodbus.server import StartTcpServer

TYPES = ModbusTcpClient.DATATYPE


def registers(values):
    """Addresses that are not listed give exception 2."""
    block = {}
    for address, value, kind, word_order in values:
        words = ModbusTcpClient.convert_to_registers(value, kind, word_order)
        # pymodbus counts a block's registers from 1.
        block.update(enumerate(words, start=address + 1))
    return ModbusSparseDataBlock(block)


def main():
    port, kilowatts = int(sys.argv[1]), float(sys.argv[2])
    holding = [
        (3059, kilowatts, TYPES.FLOAT32, "big"),
        (3063, 70_000, TYPES.UINT32, "little"),
        (3065, -13, TYPES.INT16, "big"),
        (3066, 5_000_000_000, TYPES.INT64, "little"),
    ]
    inputs = [(52, 151.25, TYPES.FLOAT64, "big")]
    device = ModbusDeviceContext(hr=registers(holding), ir=registers(inputs))
    framer = {"tcp": FramerType.SOCKET, "rtu": FramerType.RTU}[sys.argv[3]]
    context = ModbusServerContext(devices={7: device}, single=False)
    StartTcpServer(context, address=("127.0.0.1", port), framer=framer)


if __name__ == "__main__":
    main()
