"""A meter and a CDU served by pymodbus, which prints every write. Usage: cdu.py PORT"""

import sys

from pymodbus.datastore import ModbusDeviceContext, ModbusSequentialDataBlock, ModbusServerContext
from pymodbus.server import StartTcpServer

WATTS, SETPOINT, HEARTBEAT, SUPPLY, DEW_POINT = range(5)


class Cdu(ModbusDeviceContext):
    def setValues(self, func_code, address, values):
        print(f"write {address} = {values}", flush=True)
        if address == SETPOINT:
            super().setValues(func_code, SUPPLY, values)
        return super().setValues(func_code, address, values)


def main():
    start = {WATTS: 1800, SETPOINT: 200, HEARTBEAT: 0, SUPPLY: 200, DEW_POINT: 100}
    # pymodbus counts a block's registers from 1.
    device = Cdu(hr=ModbusSequentialDataBlock(1, list(start.values())))
    StartTcpServer(ModbusServerContext(devices=device), address=("127.0.0.1", int(sys.argv[1])))


if __name__ == "__main__":
    main()
