name: hall-a
standby: { lease: hall-a, namespace: unstrand }
